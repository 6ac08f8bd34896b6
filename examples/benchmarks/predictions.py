"""The automatic ridges and the corrected readout, beside tuned baselines, on real tables.

Columns are standardised, by skcca's ``scale=True`` or by a scaler before the baseline. Images and
embeddings keep their units. Every model is tuned within the training rows of each fold.
"""

import os
import warnings
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from _common import report, run_sections
from labels import questions, read
from sklearn import datasets
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from wide import captions

from skcca import CanonicalRidge, CanonicalRidgeCV
from skcca._solvers import regulariser
from skcca.datasets import fetch_split_images, load_split_digits
from skcca.metrics import retrieval_recall

SHARES, SHRINKAGES = (0.1, 0.3, 0.5, 1, 3), [0.03, 0.1, 0.3, 0.6, 0.9]
IN_OWN_UNITS = ("MNIST", "Fashion", "Digits", "Embeddings")


@cache
def tables():
    """Return the pairs of views, and the labelled tables."""
    tumours, children, people = (read(f"{n}.csv.gz") for n in ("breast_tcga", "srbct", "vac18"))
    assayed, drugs = tumours[tumours.part == "train"], read("multidrug.csv.gz")
    mice = {n: read(f"nutrimouse_{n}.csv") for n in ("gene", "lipid", "diet", "genotype")}
    drugs, adult = drugs.fillna(drugs.mean()), read("adult.csv.gz")[:2000]
    school, savings, land = (read(f"{n}.csv") for n in ("mmreg", "life_cycle_savings", "russett"))
    vectors = np.load(Path(os.environ["SKCCA_DATA"]) / "embeddings.npz")
    e5, minilm = vectors["e5"], vectors["minilm"][:, vectors["minilm"].std(axis=0) > 1e-6]
    mnist, fashion = (
        [part[:900] for part in fetch_split_images(name, return_labels=True)]
        for name in ("mnist", "fashion_mnist")
    )
    pairs = {
        "Tumours, RNA to proteins": (assayed.filter(like="rna:"), assayed.filter(like="protein:")),
        "Tumours, miRNA to mRNA": (tumours.filter(like="mirna:"), tumours.filter(like="mrna:")),
        "Mice, genes to lipids": (mice["gene"], mice["lipid"]),
        "Cell lines": (drugs.filter(like="compound:"), drugs.filter(like="transporter:")),
        "School": (school.iloc[:, 3:], school.iloc[:, :3]),
        "Savings": (savings[["pop15", "pop75"]], savings[["sr", "dpi", "ddpi"]]),
        "Countries": (land.iloc[:, 1:6], land[["inst", "ecks", "death", "demostab", "dictator"]]),
        "Embeddings, 500 rows": (e5[:500], minilm[:500]),
        "MNIST halves": mnist[:2],
        "Fashion halves": fashion[:2],
        "Digits halves": load_split_digits(),
    }
    labelled = {
        "Tumour subtypes": (tumours.filter(like="rna:"), tumours.subtype),
        "Childhood tumours": (children.filter(like="gene:"), children.tumour),
        "Vaccine stimulations": (people.filter(like="gene:"), people.stimulation),
        "Mice, diet": (mice["gene"], mice["diet"].diet),
        "Mice, genotype": (mice["gene"], mice["genotype"].genotype),
        "Census income": (pd.get_dummies(adult.drop(columns="income")), adult.income),
        "MNIST": (np.hstack(mnist[:2]), mnist[2]),
        "Fashion": (np.hstack(fashion[:2]), fashion[2]),
        "Digits": datasets.load_digits(return_X_y=True),
        "Wine": datasets.load_wine(return_X_y=True),
        "Breast cancer": datasets.load_breast_cancer(return_X_y=True),
    }
    return (
        {name: [np.asarray(view, float) for view in views] for name, views in pairs.items()},
        {name: (np.asarray(X, float), np.asarray(y, str)) for name, (X, y) in labelled.items()},
    )


def folds(name, X, y):
    """Yield the training and the test views of four shuffled folds, standardised by the former."""
    splitter = (StratifiedKFold if y.ndim == 1 else KFold)(4, shuffle=True, random_state=0)
    for train, test in splitter.split(X, y):
        views = [
            StandardScaler().fit(view[train]).transform(view)
            if view.ndim == 2 and not name.startswith(IN_OWN_UNITS)
            else view
            for view in (X, y)
        ]
        yield [view[train] for view in views], [view[test] for view in views]


def fold_means(found, models, measure):
    """Return each table's mean over the folds, with a row a model and a column a measure."""
    warnings.simplefilter("ignore")  # the training readout and OAS force some correlations
    return {
        name: np.mean(
            [
                [measure(make(*train).fit(*train), train, test) for make in models]
                for train, test in folds(name, *views)
            ],
            axis=0,
        )
        for name, views in found.items()
    }


def compare(found, models, measure):
    """Report those, and their mean over the tables."""
    means = fold_means(found, models.values(), measure)
    means["Mean"] = np.mean(list(means.values()), axis=0)
    for column in range(means["Mean"].shape[1]):
        report("", *models)
        for name, values in means.items():
            report(name, *(f"{value:.3f}" for value in values[:, column]))


def ridge(n_components=None, k="auto", **params):
    return lambda X, y: CanonicalRidge(n_components, k1=k, k2=k, **params)


def r2(model, train, test):
    error = np.square(test[1] - model.predict(test[0])).sum()
    return [1 - error / np.square(test[1] - train[1].mean(axis=0)).sum()]


def loss_and_accuracy(model, train, test):
    loss = log_loss(test[1], model.predict_proba(test[0]), labels=model.classes_)
    return loss, np.mean(model.predict(test[0]) == test[1])


def numbers():
    """R2 over all of y's columns, against predicting their training means"""

    def pls(X, y):
        counts = [count for count in (1, 2, 5, 12, 30) if count <= min(len(X) // 2, X.shape[1])]
        model = PLSRegression(scale=False, tol=1e-3)
        return GridSearchCV(model, {"n_components": counts}, cv=3, scoring="neg_mean_squared_error")

    models = {
        "auto": ridge(),
        "training": ridge(readout="training"),
        "RidgeCV": lambda X, y: RidgeCV(np.logspace(-4, 4, 17) * X.var(axis=0).sum()),
        "PLS": pls,
    }
    compare(tables()[0], models, r2)


def classes():
    """log loss, and then accuracy"""

    def tuned(model, **grid):
        return GridSearchCV(model, grid, cv=3, scoring="neg_log_loss")

    def lda(X, y):
        model = LinearDiscriminantAnalysis("lsqr")
        if X.shape[1] > len(X):  # within the span of the rows it is far faster
            return tuned(
                make_pipeline(PCA(), model), lineardiscriminantanalysis__shrinkage=SHRINKAGES
            )
        return tuned(model, shrinkage=SHRINKAGES)

    models = {
        "auto": ridge(),
        "training": ridge(readout="training"),
        "logistic": lambda X, y: tuned(LogisticRegression(), C=np.logspace(-3, 3, 7)),
        "LDA": lda,
    }
    compare(tables()[1], models, loss_and_accuracy)


def mean_correlation(model, train, test):
    return [model.score(*test) / model.n_components_]


def correlations():
    """the mean held-out correlation of two components"""
    cv = KFold(5, shuffle=True, random_state=0)
    models = {
        "auto": ridge(2),
        "oas": ridge(2, "oas"),
        "searched": lambda X, y: CanonicalRidgeCV(2, cv=cv),
    }
    compare(tables()[0], models, mean_correlation)


def text():
    """recall@1 of 64 components of the sentence pairs, and accuracy and log loss on Banking77"""
    (train, test), (questions_train, (X, y)) = captions(), questions()
    report("", "k1", "steps", "recall@1", "accuracy", "log loss")
    for k in ("auto", "oas", 1.0):
        pairs, labelled = (
            ridge(n, k)(0, 0).fit(*rows) for n, rows in ((64, train), (None, questions_train))
        )
        recall = retrieval_recall(*pairs.transform(*test), 1)
        quality = np.mean(labelled.predict(X) == y), log_loss(y, labelled.predict_proba(X))
        report(f"k1 = k2 = {k}", pairs.k1_, pairs.n_iter_, recall, *quality)


def shares():
    """means over the tables, by the share of the total variance that the ridge is"""
    pairs, labelled = tables()
    jobs = (pairs, 2, mean_correlation), (pairs, None, r2), (labelled, None, loss_and_accuracy)
    report("", "corr.", "R2", "log loss", "accuracy")
    for share in SHARES:
        with mock.patch.object(regulariser, "_VARIANCE_SHARE", share):
            means = [fold_means(found, [ridge(n)], measure) for found, n, measure in jobs]
        report(f"{share}", *np.hstack([np.mean(list(part.values()), axis=0)[0] for part in means]))


if __name__ == "__main__":
    run_sections(__doc__, numbers, classes, correlations, text, shares)
