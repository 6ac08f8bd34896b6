"""The manual's recipes on held-out rows, each beside the obvious alternative."""

import warnings

import numpy as np
import pandas as pd
from _common import report, run_sections
from labels import questions, read
from predictions import tables
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import f_classif
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import (
    KFold,
    LeaveOneGroupOut,
    StratifiedKFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcca import CanonicalRidge, SparseCCA
from skcca.pipeline import TwoViewPipeline
from skcca.preprocessing import GroupCenterer


def calibration():
    """Banking77: test accuracy and log loss"""
    train, (X, y) = questions()
    model = CanonicalRidge(target_type="labels")
    models = {
        "predict_proba": model,
        **{m: CalibratedClassifierCV(model, method=m) for m in ("sigmoid", "temperature")},
        "logistic regression on the scores": make_pipeline(model, LogisticRegression(max_iter=500)),
    }
    for name, fitted in models.items():
        fitted.fit(*train)
        report(name, np.mean(fitted.predict(X) == y), log_loss(y, fitted.predict_proba(X)))


def importance():
    """held-out accuracy of logistic regression on the best 20 columns by each ranking"""
    report("", "ours", "coef_", "F-test", "random")
    for name in ("Tumour subtypes", "Childhood tumours", "Mice, diet", "MNIST", "Digits"):
        found, rng = [], np.random.default_rng(0)
        table, labels = tables()[1][name]
        for train, test in StratifiedKFold(4, shuffle=True, random_state=0).split(table, labels):
            X, y, X_test, y_test = table[train], labels[train], table[test], labels[test]
            model = CanonicalRidge(target_type="labels").fit(X, y)
            weights, f_values = abs(model.coef_).sum(axis=0), np.nan_to_num(f_classif(X, y)[0])
            found.append([])
            for ranks in (model.feature_importances_, weights, f_values, rng.random(X.shape[1])):
                best = np.argsort(-ranks)[:20]
                fitted = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[:, best], y)
                found[-1].append(fitted.score(X_test[:, best], y_test))
        report(name, *(f"{value:.3f}" for value in np.mean(found, axis=0)))


def repeated_measures():
    """errors in the vaccine study's 42 samples, leaving out one subject at a time"""
    table = read("vac18.csv.gz")
    genes, subjects, y = table.filter(like="gene:"), table.subject, table.stimulation
    one_hot, model = (
        pd.get_dummies(subjects, prefix="s", dtype=float),
        SparseCCA(n_nonzero_x=30, target_type="labels"),
    )
    for name, estimator, X in (
        ("as measured", model, genes),
        (
            "subjects as confounds",
            SparseCCA(n_nonzero_x=30, confounds=slice(12), target_type="labels"),
            one_hot.join(genes),
        ),
        ("GroupCenterer", make_pipeline(GroupCenterer("subject"), model), genes.join(subjects)),
    ):
        found = cross_val_predict(estimator, X, y, groups=subjects, cv=LeaveOneGroupOut())
        report(name, np.sum(found != y))


def missing_cells():
    """cell lines: mean held-out correlation of two components, in five repeats of four folds"""
    table = read("multidrug.csv.gz")
    X, y = table.filter(like="compound:"), table.filter(like="transporter:").dropna(axis=1)
    model = CanonicalRidge(2)
    for name, estimator, rows in (
        ("complete columns alone", model, X.dropna(axis=1)),
        ("SimpleImputer", TwoViewPipeline(model, x_transformer=SimpleImputer()), X),
        ("KNNImputer", TwoViewPipeline(model, x_transformer=KNNImputer()), X),
    ):
        splits = (KFold(4, shuffle=True, random_state=seed) for seed in range(5))
        report(name, np.mean([cross_val_score(estimator, rows, y, cv=cv) for cv in splits]) / 2)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the alternatives earn warnings
    run_sections(__doc__, calibration, importance, repeated_measures, missing_cells)
