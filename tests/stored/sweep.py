"""``python sweep.py FILE`` pickles a sweep of streams with whichever skcca it imports.

Released commits run this file, so it uses only their public names.
"""

import pickle
import sys
import warnings
from itertools import product

import numpy as np
from scipy import sparse

import skcca

#: Rows that follow the pickle, and then rows to score.
N_LATER, N_TEST = 1000, 1000


def cases():
    """Yield the estimator's name and parameters, the widths, the kind of data and the rows."""
    shapes, lengths = [(6, 4), (7, 5), (30, 20), (150, 40)], [40, 700, 2500]
    for shape, k1, n_rows in product(shapes, [0.0, 100.0, 1e4, np.inf], lengths):
        yield "StochasticRiemannianCCA", {"k1": k1, "random_state": 0}, shape, "dense", n_rows
        yield "CanonicalRidge", {"k1": k1}, shape, "dense", n_rows
    variants = [
        {"solver": "rsg+"},
        {"solver": "rsg+", "k1": 1e3},
        {"scale": True, "k1": 50.0, "k2": 50.0},
        {"half_life": 800.0},
        {"batch_size": 100},
    ]
    for params, kind, n_rows in product(variants, ["dense", "sparse", "labels"], [730, 2500]):
        yield "StochasticRiemannianCCA", params | {"random_state": 0}, (30, 20), kind, n_rows
    yield "StochasticRiemannianCCA", {"k1": 1e3, "random_state": 0}, (2100, 8), "dense", 1500
    # A pickle holds no chosen columns, and in few rows any change to the search finds others.
    # Scaled counts are left out: their rare columns tie, and rounding chooses among those.
    for kind, scale in [*product(["dense", "sparse", "labels"], [True, False]), ("counts", False)]:
        params = {"n_nonzero_x": 4, "n_nonzero_y": 3, "scale": scale}
        yield "SparseCCA", params, (200, 80), kind, 50
        params = {"views": {"a": slice(90), "b": slice(90, 200)}, "n_nonzero": 4, "scale": scale}
        yield "MultiviewCCA", params | {"ridge": "auto"}, (200, 80), kind, 50
    for kind, n_rows in product(["dense", "sparse", "labels"], [40, 2300, 3700]):
        yield "CanonicalRidge", {"half_life": 800.0}, (30, 20), kind, n_rows
        yield "ProbabilisticCanonicalRidge", {}, (30, 20), kind, n_rows
        yield "SparseCCA", {"n_nonzero_x": 5}, (30, 20), kind, n_rows
        yield "MultiviewCCA", {"views": {"a": slice(9), "b": slice(9, 30)}}, (30, 20), kind, n_rows
        for solver in ("online", "gradient"):
            params = {"n_components": 8, "solver": solver, "random_state": 0}
            yield "SparseCovarianceCoder", params, (30, 20), kind, n_rows
    if not hasattr(skcca.CanonicalRidge(), "readout"):
        return
    # Format 3 holds neither the numbers that "auto" stood for, nor a readout.
    auto, halves = {"k1": "auto", "k2": "auto"}, {"a": slice(2, 40), "b": slice(40, 80)}
    for kind, n_rows, scale in product(["dense", "sparse", "labels"], [50, 700], [True, False]):
        data = (80, 20), kind, n_rows
        for params in ({}, {"k2": 5.0, "confounds": [0, 1]}, {"solver": "iterative"}):
            yield "CanonicalRidge", auto | params | {"scale": scale}, *data
        yield "ProbabilisticCanonicalRidge", auto | {"scale": scale}, *data
        yield "StochasticRiemannianCCA", {"k1": 50.0, "scale": scale, "random_state": 0}, *data
        params = {"views": halves, "scale": scale, "confounds": [0, 1]}
        yield "MultiviewCCA", params | {"ridge": "auto"}, *data
        yield "MultiviewCCA", params | {"ridge": {"a": "oas"}, "method": "maxvar"}, *data


def views(shape, kind, n_rows):
    """Return views of three shared factors, with all the rows that a case needs."""
    rng, n_rows = np.random.default_rng(0), n_rows + N_LATER + N_TEST
    factors = rng.normal(size=(n_rows, 3))
    X, y = (factors @ rng.normal(size=(3, d)) + rng.normal(size=(n_rows, d)) for d in shape)
    if kind == "counts":
        return np.log(0.5 + X * (X > 3)), np.log(0.5 + y * (y > 3))
    if kind == "sparse":
        return sparse.csr_array(X * (X > 1)), sparse.csr_array(y * (y > 1))
    return X, np.array(list("abcde"))[y[:, :5].argmax(axis=1)] if kind == "labels" else y


def streamed(model, X, y, start, stop):
    classes = list("abcde") if y.ndim == 1 else None
    for first in range(start, stop, 250):
        rows = slice(first, min(first + 250, stop))
        model.partial_fit(X[rows], y[rows], classes=classes)
    return model


def outputs(model, shape, kind, n_rows):
    """Return a model's held-out scores and score, and its score after the later rows."""
    X, y = views(shape, kind, n_rows)
    test = X[-N_TEST:], y[-N_TEST:]
    before = model.transform(test[0][:20]), model.score(*test)
    return *before, streamed(model, X, y, n_rows, n_rows + N_LATER).score(*test)


def predictions(model, shape, kind, n_rows):
    """Return what a model predicts for a few rows, of which one lacks a view if it may."""
    X = views(shape, kind, n_rows)[0][-20:]
    if hasattr(model, "views") and kind != "sparse":
        X[0, model.views["a"]] = np.nan
    return model.predict_proba(X) if kind == "labels" else model.predict(X)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    results = []
    for name, params, *data in cases():
        if hasattr(skcca, name):
            model = getattr(skcca, name)(**{"n_components": 3} | params)
            streamed(model, *views(*data)[:2], 0, data[2])
            blobs, predicted = [pickle.dumps(model)], None
            if hasattr(model, "readout"):
                blobs.append(pickle.dumps(model.compact()))
                predicted = predictions(model, *data)
            results.append((name, params, data, blobs, predicted, outputs(model, *data)))
    with open(sys.argv[1], "wb") as file:
        pickle.dump((skcca.__file__, results), file)
