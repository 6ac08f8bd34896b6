"""Sparse weights: a planted pair beside cca-zoo, and tumour subtypes from three assays."""

import os
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from _common import report, run_sections, seconds
from cca_zoo import sparse as zoo
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, RepeatedStratifiedKFold

from skcca import CanonicalRidge, MultiviewCCA, SparseCCA
from skcca.datasets import make_sparse_views

TRAIN, VALIDATION, TEST = slice(0, 400), slice(400, 800), slice(800, 4800)


def sparse_cca(count):
    return SparseCCA(n_nonzero_x=count, n_nonzero_y=count)


def peer(kind, argument, values):
    return lambda value: kind(**{argument: value}, random_state=0), values


#: For each model, how to make it from one value, and the values to choose from.
MODELS = {
    "SparseCCA, the true count": (sparse_cca, [10]),
    "SparseCCA": (sparse_cca, [3, 6, 12, 25]),
    "CanonicalRidge": (lambda k: CanonicalRidge(1, k1=k, k2=k), [1e2, 1e3, 1e4, np.inf]),
    "IPLSCCA": peer(zoo.IPLSCCA, "alpha", [0.01, 0.03, 0.06, 0.1, 0.15]),
    "PMDCCA": peer(zoo.PMDCCA, "l1_bound", [0.04, 0.06, 0.1, 0.15, 0.25, 0.5]),
    "ParkhomenkoCCA": peer(zoo.ParkhomenkoCCA, "alpha", [0.01, 0.03, 0.06, 0.1, 0.2, 0.4]),
    "SpanCCA": peer(zoo.SpanCCA, "span", [3, 6, 10, 25, 60]),
}
#: These can take minutes a fit.
SLOW = {
    "ADMMCCA": peer(zoo.ADMMCCA, "alpha", [0.003, 0.01, 0.03, 0.1, 0.3]),
    "OrthogonalMatchingPursuitCCA": peer(zoo.OrthogonalMatchingPursuitCCA, "n_nonzero_coefs", [10]),
    "ElasticNetCCA": peer(zoo.ElasticNetCCA, "alpha", [0.1, 0.3]),
    "SAR, which tunes itself": (lambda _: zoo.SAR(), [None]),
}


def correlation(x_scores, y_scores):
    return float(np.nan_to_num(np.corrcoef(np.ravel(x_scores), np.ravel(y_scores))[0, 1]))


def trial(model, X, y):
    """Return the correlations on validation and test rows, and the seconds of the fit."""
    ours = isinstance(model, SparseCCA | CanonicalRidge)
    train, *held_out = (
        (X[rows], y[rows]) if ours else ([X[rows], y[rows]],) for rows in (TRAIN, VALIDATION, TEST)
    )
    with warnings.catch_warnings(action="ignore"):  # some values leave a peer no column
        time = seconds(partial(model.fit, *train))
        return *(correlation(*model.transform(*rows)) for rows in held_out), time


def compare(models, n_seeds):
    for phi in (0.0, 0.8):
        draws = [
            make_sparse_views(TEST.stop, autocorrelation=phi, return_weights=True, random_state=s)
            for s in range(n_seeds)
        ]
        report(f"Autocorrelation {phi}", "test r", "lowest", "s a fit", "chosen")
        true = [correlation(X[TEST] @ u, y[TEST] @ v) for X, y, u, v in draws]
        report("The true weights", np.mean(true), min(true))
        for name, (make, values) in models.items():
            found = np.array([[trial(make(v), X, y) for v in values] for X, y, *_ in draws])
            chosen = found[:, :, 0].argmax(axis=1)
            _, test, times = found[range(len(draws)), chosen].T
            report(name, test.mean(), test.min(), times.mean(), str([values[i] for i in chosen]))


def planted():
    """400 rows of 1,000 + 1,000 columns, of which 10 + 10 matter: five seeds"""
    compare(MODELS, 5)


def slow():
    """the same for the slow peers: one seed"""
    compare(SLOW, 1)


def without_proteins(model, X, subtypes):
    """Score validation rows as the test rows will come."""
    X = X.assign(**dict.fromkeys(X.filter(like="protein:"), np.nan))
    return balanced_accuracy_score(subtypes, model.predict(X))


def tumours():
    """Breast tumours: balanced error of subtypes, on 70 test rows that lack the proteins"""
    table = pd.read_csv(Path(os.environ["SKCCA_DATA"]) / "breast_tcga.csv.gz")
    train, test = (table[table.part == part] for part in ("train", "test"))
    views = {name: table.filter(like=f"{name}:").columns for name in ("mirna", "mrna", "protein")}
    counts = [(5, 10, 5), (10, 20, 5), (16, 16, 16), (15, 30, 5), (5, 40, 5)]
    grid = {
        "n_nonzero": [dict(zip(views, own, strict=True)) for own in counts],
        "ridge": ["auto", 150.0],
        "design": [None, np.pad(np.full((3, 3), 0.1), (0, 1), constant_values=1)],
    }
    folds = RepeatedStratifiedKFold(n_repeats=4, random_state=0)
    model = MultiviewCCA(2, views=views, scale=True)
    search = GridSearchCV(model, grid, scoring=without_proteins, cv=folds, n_jobs=2)
    model = search.fit(train.filter(like=":"), train.subtype).best_estimator_
    print(search.best_params_)
    used = sum(model.weights_[name].any(axis=1).sum() for name in views)
    error = 1 - without_proteins(model, test.filter(like=":"), test.subtype)
    report("", "columns", "folds", "test")
    report("MultiviewCCA", used, 1 - search.best_score_, error)

    X, X_test = (part.filter(like="rna:") for part in (train, test))
    lda = LinearDiscriminantAnalysis(solver="lsqr")
    grid = {"shrinkage": ["auto", 0.1, 0.3, 0.5, 0.7, 0.9]}
    search = GridSearchCV(lda, grid, scoring="balanced_accuracy", cv=folds).fit(X, train.subtype)
    error = 1 - search.score(X_test, test.subtype)
    report(f"LDA, {search.best_params_}", X.shape[1], 1 - search.best_score_, error)


if __name__ == "__main__":
    run_sections(__doc__, planted, slow, tumours)
