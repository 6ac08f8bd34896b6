"""Sparse weights: a planted pair beside cca-zoo, and tumour subtypes from three assays."""

import warnings
from functools import partial
from unittest import mock

import numpy as np
from _common import report, run_sections, seconds
from cca_zoo import sparse as zoo
from labels import read
from predictions import tables
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import KNNImputer
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import (
    GridSearchCV,
    RepeatedStratifiedKFold,
    StratifiedKFold,
    train_test_split,
)

from skcca import CanonicalRidge, MultiviewCCA, SparseCCA
from skcca._multiview import solve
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


def read_tumours():
    """Return the training rows, the test rows and each assay's columns."""
    table = read("breast_tcga.csv.gz")
    views = {name: table.filter(like=f"{name}:").columns for name in ("mirna", "mrna", "protein")}
    return table[table.part == "train"], table[table.part == "test"], views


def tumours():
    """Breast tumours: balanced error of subtypes, on 70 test rows that lack the proteins"""
    train, test, views = read_tumours()
    counts = [(5, 10, 5), (10, 20, 5), (16, 16, 16), (15, 30, 5), (5, 40, 5)]
    grid = {
        "n_nonzero": [dict(zip(views, own, strict=True)) for own in counts],
        "ridge": ["auto", 150.0],
        "design": [None, np.pad(np.full((3, 3), 0.1), (0, 1), constant_values=1)],
    }
    folds = RepeatedStratifiedKFold(n_repeats=4, random_state=0)
    model = MultiviewCCA(2, views=views, scale=True, target_type="labels")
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


#: For each table, how many columns a component keeps in X, and in y if that has numbers.
SIGNATURES = {
    "Tumour subtypes": (10, None),
    "Childhood tumours": (10, None),
    "Vaccine stimulations": (10, None),
    "Breast cancer": (10, None),
    "Digits": (10, None),
    "Tumours, RNA to proteins": (12, 12),
    "Tumours, miRNA to mRNA": (12, 12),
    "Mice, genes to lipids": (10, 5),
}


def from_halves(model, X, y, seed):
    """Return the share of their columns that disjoint halves both choose, and held-out scores."""
    labels = y if y.ndim == 1 else None
    halves = train_test_split(np.arange(len(X)), test_size=0.5, random_state=seed, stratify=labels)
    chosen, scores = [], []
    for train, test in (halves, halves[::-1]):
        chosen.append(model.fit(X[train], y[train]).x_weights_.any(axis=1))
        if labels is None:
            scores.append(model.score(X[test], y[test]) / model.n_components_)
        else:
            scores.append(balanced_accuracy_score(y[test], model.predict(X[test])))
    return 2 * np.all(chosen, axis=0).sum() / np.sum(chosen), np.mean(scores)


def stability():
    """overlap of the columns from disjoint halves, then held-out accuracy or correlation"""
    found, ridges = tables()[0] | tables()[1], ("auto", "oas", np.inf)
    report("", *(f"{what} {k}" for what in ("same", "fit") for k in ridges))
    for name, (in_x, in_y) in SIGNATURES.items():
        X, y = found[name]
        sizes = {"n_nonzero_x": in_x, "n_nonzero_y": in_y}
        sizes |= {"target_type": "labels" if y.ndim == 1 else "auto"}
        models = [SparseCCA(None if y.ndim == 1 else 2, k1=k, **sizes) for k in ridges]
        with warnings.catch_warnings(action="ignore"):  # "oas" forces some correlations
            runs = [[from_halves(model, X, y, seed) for model in models] for seed in range(10)]
        report(name, *(f"{value:.3f}" for value in np.mean(runs, axis=0).T.ravel()))


def with_gaps(X, y, views, seed):
    """Return the balanced errors on five folds, if 30% of the training rows' assays are lost."""
    rng, errors = np.random.default_rng(seed), []
    model = MultiviewCCA(2, views=views, target_type="labels")
    for train, test in StratifiedKFold(shuffle=True, random_state=seed).split(X, y):
        whole, labels = X.iloc[train], y.iloc[train]
        gaps, lost = whole.copy(), rng.random((len(train), 3)) < 0.3
        for rows, columns in zip(lost.T, views.values(), strict=True):
            gaps.loc[rows, columns] = np.nan
        complete, measured = ~lost.any(axis=1), ~lost.all(axis=1)
        fits = (
            clone(model).fit(whole, labels),
            clone(model).fit(whole[complete], labels[complete]),
            clone(model).set_params(imputer=KNNImputer()).fit(gaps[measured], labels[measured]),
        )
        predictions = (fit.predict(X.iloc[test]) for fit in fits)
        errors.append([1 - balanced_accuracy_score(y.iloc[test], p) for p in predictions])
    return np.mean(errors, axis=0)


def missing():
    """balanced error of the subtypes, with assays missing in training: ten times five folds"""
    train, _, views = read_tumours()
    runs = [with_gaps(train.filter(like=":"), train.subtype, views, seed) for seed in range(10)]
    report("", "no gaps", "complete", "imputer")
    report("MultiviewCCA", *np.mean(runs, axis=0))


def factor_found(widths, strengths, n_measured, seed):
    """Return the consensus's correlation with the one factor that all the views share."""
    rng, n_rows, blocks = np.random.default_rng(seed), max(n_measured), []
    factor = rng.normal(size=(n_rows, 1))
    for width, strength, count in zip(widths, strengths, n_measured, strict=True):
        block = strength * factor * rng.normal(size=width) + rng.normal(size=(n_rows, width))
        block += rng.normal(0, 0.5, (n_rows, 4)) @ rng.normal(size=(4, width))
        block[rng.permutation(n_rows)[count:]] = np.nan
        blocks.append(block)
    ends = np.cumsum(widths)
    views = {f"to {end}": slice(end - d, end) for end, d in zip(ends, widths, strict=True)}
    scores = MultiviewCCA(1, views=views, imputer=KNNImputer()).fit_transform(np.hstack(blocks))
    return abs(np.corrcoef(scores.T, factor.T)[0, 1])


def coverage():
    """the correlation with a planted factor, by the power of a view's coverage in its links"""
    studies = {
        "few rows have three views": ((200, 200, 60, 60, 40), [0.35] * 5, (50, 50, 22, 22, 15)),
        "those three hold the signal": (
            (200, 200, 60, 60, 40),
            (0.1, 0.1, 0.5, 0.5, 0.5),
            (50, 50, 35, 35, 35),
        ),
        "narrow views": ((20, 20, 10, 10), [0.3] * 4, (300, 300, 40, 40)),
    }
    report("", *"0123")
    warnings.simplefilter("ignore")
    for name, study in studies.items():
        means = []
        for power in range(4):
            with mock.patch.object(solve, "_COVERAGE_POWER", power):
                means.append(np.mean([factor_found(*study, seed) for seed in range(30)]))
        report(name, *means)


if __name__ == "__main__":
    run_sections(__doc__, planted, slow, tumours, stability, missing, coverage)
