"""CanonicalRidge with no argument set, beside tuned baselines, on real tables in their own units.

The baselines get scaled columns, and are tuned within the training rows of each fold.
"""

import os
import warnings
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from _common import report, run_sections, seconds
from labels import questions, read
from sklearn import datasets
from sklearn.base import clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, RepeatedKFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from wide import captions

from skcca import CanonicalRidge, CanonicalRidgeCV
from skcca._base import held_out, readout
from skcca._ridge import tuning
from skcca.datasets import fetch_split_images, load_split_digits
from skcca.metrics import retrieval_recall
from skcca.stats import cross_validated_correlations, novelty_test

INNER = KFold(5, shuffle=True, random_state=0)
#: Standardising would blow up the rarely lit pixels of these.
IMAGES = ("MNIST", "Fashion", "Digits")
LABORATORY = {
    "Gasoline spectra": "gasoline",
    "Meat spectra": "tecator",
    "Corn spectra": "corn",
    "Sugarcane spectra": "sugarcane",
    "Urine metabolites": "sacurine",
    "River, fish counts": "doubs",
}


def as_columns(view):
    return np.asarray(view, float).reshape(len(view), -1)


@cache
def tables():
    """Return the pairs of views, and the labelled tables."""
    tumours, children, people = (read(f"{n}.csv.gz") for n in ("breast_tcga", "srbct", "vac18"))
    assayed, drugs = tumours[tumours.part == "train"], read("multidrug.csv.gz")
    mice = {n: read(f"nutrimouse_{n}.csv") for n in ("gene", "lipid", "diet", "genotype")}
    drugs, adult = drugs.fillna(drugs.mean()), read("adult.csv.gz")[:2000]
    school, savings, land = (read(f"{n}.csv") for n in ("mmreg", "life_cycle_savings", "russett"))
    vectors, measured = (
        np.load(Path(os.environ["SKCCA_DATA"]) / f"{n}.npz") for n in ("embeddings", "laboratory")
    )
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
        "Embeddings, 500 rows": (vectors["e5"][:500], vectors["minilm"][:500]),
        "MNIST halves": mnist[:2],
        "Fashion halves": fashion[:2],
        "Digits halves": load_split_digits(),
    } | {name: (measured[f"{key}_X"], measured[f"{key}_y"]) for name, key in LABORATORY.items()}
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
        "Banking77, a seventh": tuple(part[::7] for part in questions()[0]),
    }
    words, intents = labelled["Banking77, a seventh"]
    labelled["Banking77, a seventh"] = words.toarray()[:, words.getnnz(axis=0) > 0], intents
    return (
        {name: list(map(as_columns, views)) for name, views in pairs.items()},
        {name: (as_columns(X), np.asarray(y, str)) for name, (X, y) in labelled.items()},
    )


def skewed_counts():
    """Return small pairs of Poisson counts with lognormal rates, which share two factors."""
    pairs = {}
    shapes = (60, 15, -1, 1), (100, 25, -2, 1), (150, 20, 0, 1.5), (300, 40, -2, 1.3), (80, 9, 1, 1)
    for seed, (n_rows, width, level, spread) in enumerate(shapes * 3):
        rng = np.random.default_rng(seed)
        shared = rng.normal(size=(n_rows, 2)) @ rng.normal(0, 0.5, (2, 2, width))
        logs = spread * (shared + rng.normal(0, 0.6, shared.shape)) + rng.normal(
            level, 1, (2, 1, width)
        )
        pairs[f"counts {seed}"] = list(1.0 * rng.poisson(np.exp(logs)))
    return pairs


def square_noise():
    """Return pairs with about as many columns as training rows, and a weak linear relation."""
    pairs = {}
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(40, 27))
        pairs[f"square {seed}"] = X, X @ rng.normal(0, 0.2, (27, 1)) + 2 * rng.normal(size=(40, 1))
    return pairs


def fold_means(found, models, measure):
    """Return each table's mean over four folds, with a row a model. The last measure is seconds."""
    warnings.simplefilter("ignore")
    means = {}
    for name, (X, y) in found.items():
        splitter, results = (
            (StratifiedKFold if y.ndim == 1 else KFold)(4, shuffle=True, random_state=0),
            [],
        )
        for train, test in splitter.split(X, y):
            for make in models:
                model, rows = make(name, X[train], y[train]), (X[train], y[train])
                time = seconds(lambda model=model, rows=rows: model.fit(*rows))
                results.append([*measure(model, y[train], X[test], y[test]), time])
        means[name] = np.reshape(results, (4, len(models), -1)).mean(axis=0)
    return means


def compare(found, models, measure):
    """Report those, and their mean over the tables."""
    means = fold_means(found, models.values(), measure)
    means["Mean"] = np.mean(list(means.values()), axis=0)
    for column in range(means["Mean"].shape[1] - 1):
        report("", *models)
        for name, values in means.items():
            report(name, *(f"{value:.3f}" for value in values[:, column]))
    report("Mean seconds a fit", *means["Mean"][:, -1])


def ours(kind=CanonicalRidge, most=None, **params):
    def make(name, X, y):
        target_type = "labels" if y.ndim == 1 else "continuous"
        return kind(most and min(most, y.shape[1]), target_type=target_type, **params)

    return make


def scaler(name):
    return MinMaxScaler() if name.startswith((*IMAGES, "Banking")) else StandardScaler()


def r2(model, seen, X, y):
    """Each target counts in units of its range. MiniLM's dead columns do not count."""
    ranges = np.ptp(seen, axis=0)
    weights = np.divide(1, ranges**2, out=0 * ranges, where=ranges > 1e-6 * ranges.max())
    errors = np.square(y - model.predict(X).reshape(y.shape)).sum(axis=0)
    return [1 - errors @ weights / (np.square(y - seen.mean(axis=0)).sum(axis=0) @ weights)]


def loss_and_accuracy(model, seen, X, y):
    known = np.isin(y, seen)
    loss = log_loss(y[known], model.predict_proba(X[known]), labels=model.classes_)
    return loss, np.mean(model.predict(X) == y)


def mean_correlation(model, seen, X, y):
    return [model.score(X, y) / model.n_components_]


def numbers():
    """R2 over all of y's columns, against predicting their training means"""

    def ridge(name, X, y):
        return make_pipeline(scaler(name), RidgeCV(np.logspace(-7, 3, 21) * X.shape[1]))

    def pls(name, X, y):
        most = min(len(X) // 2, X.shape[1])
        grid = {"n_components": [count for count in (1, 2, 3, 5, 8, 12, 20, 30) if count <= most]}
        model = PLSRegression(scale=False, tol=1e-3)
        search = GridSearchCV(model, grid, cv=INNER, scoring="neg_mean_squared_error")
        return make_pipeline(scaler(name), search)

    searched = ours(CanonicalRidgeCV, cv=INNER)
    compare(
        tables()[0], {"default": ours(), "RidgeCV": ridge, "PLS": pls, "searched": searched}, r2
    )


def classes():
    """log loss, and then accuracy"""

    def logistic(name, X, y):
        grid = {"C": np.logspace(-3, 3, 7)}
        search = GridSearchCV(LogisticRegression(), grid, cv=3, scoring="neg_log_loss")
        return make_pipeline(scaler(name), search)

    compare(tables()[1], {"default": ours(), "logistic": logistic}, loss_and_accuracy)


def correlations():
    """the mean held-out correlation of two components"""
    models = {"default": ours(most=2), "searched": ours(CanonicalRidgeCV, 2, cv=INNER)}
    compare(tables()[0], models, mean_correlation)
    found = fold_means(skewed_counts(), models.values(), mean_correlation)
    report("Skewed counts, generated", *np.mean(list(found.values()), axis=0)[:, 0])


def estimates():
    """the mean correlation of two components: expected, and pooled over held-out rows"""
    folds, errors = KFold(10, shuffle=True, random_state=0), []
    report("", "expected", "held out", "error")
    for name, (X, y) in tables()[0].items():
        model = ours(most=2)(name, X, y)
        with warnings.catch_warnings(action="ignore"):
            fits = (clone(model).fit(X[train], y[train]) for train, _ in folds.split(X))
            expected = np.mean([fit.expected_correlations_ for fit in fits], axis=0)
            held_out = cross_validated_correlations(model, X, y, cv=folds).mean
        errors.append(abs(expected - held_out).mean())
        report(name, *(f"{value:.3f}" for value in (expected.mean(), held_out.mean(), errors[-1])))
    report("Mean", "", "", f"{np.mean(errors):.3f}")


def novelty():
    """percent of held-out spectra that are flagged at 5%, as they are and with a foreign band"""
    report("", "clean", "with a band")
    for name in list(LABORATORY)[:4]:
        (X, y), flagged = tables()[0][name], []
        places = np.linspace(0, 100, X.shape[1])
        band = 0.25 * X.std(axis=0).mean() * np.exp(-0.5 * ((places - 60) / 2) ** 2)
        for train, test in RepeatedKFold(n_splits=4, n_repeats=10, random_state=0).split(X):
            model = CanonicalRidge().fit(X[train], y[train])
            tests = (novelty_test(model, X[train], rows) for rows in (X[test], X[test] + band))
            flagged.append([np.mean(result.p_value <= 0.05) for result in tests])
        report(name, *100 * np.mean(flagged, axis=0))


def text():
    """recall@1 of 64 components of the sentence pairs, and accuracy and log loss on Banking77"""
    (train, test), (questions_train, (X, y)) = captions(), questions()
    report("", "k1", "steps", "recall@1", "accuracy", "log loss")
    for k in ("auto", 1.0):
        pairs = CanonicalRidge(64, k1=k, k2=k).fit(*train)
        labelled = CanonicalRidge(k1=k, k2=k, target_type="labels").fit(*questions_train)
        recall = retrieval_recall(*pairs.transform(*test), 1)
        quality = np.mean(labelled.predict(X) == y), log_loss(y, labelled.predict_proba(X))
        report(f"k1 = k2 = {k}", pairs.k1_, pairs.n_iter_, recall, *quality)


def constants():
    """means over the tables, and over two kinds of generated pairs, as each constant changes"""
    jobs = [(tables()[0], 2, mean_correlation), (tables()[0], None, r2)]
    jobs += [(skewed_counts(), 2, mean_correlation), (square_noise(), None, r2)]
    report("", "corr.", "R2", "counts", "square R2")
    changes = [
        (tuning, "_RARE_EXCESS", (2.0, 1.0, np.inf)),
        (tuning, "_RARE_ROWS", (0.0, 4.0)),
        (tuning, "USUAL_SHARE", (0.1, 1.0)),
        (held_out, "_ERRORS", (0.0, 2.0, 4.0)),
        (readout, "_TIE", (1e-6, 0.05, 1.0)),
    ]
    for module, name, values in changes:
        for value in values:
            with mock.patch.object(module, name, value):
                means = [fold_means(found, [ours(most=n)], measure) for found, n, measure in jobs]
            report(
                f"{name} = {value}", *(np.mean(list(part.values()), axis=0)[0, 0] for part in means)
            )


if __name__ == "__main__":
    run_sections(__doc__, numbers, classes, correlations, estimates, novelty, text, constants)
