"""Plain reference formulas and small tools. Nothing here uses the package's numerics."""

import pickle
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
from scipy import linalg, sparse
from sklearn.base import clone


def equation_2(X, y, k1=0.0, k2=0.0):
    """Solve the paper's eigenproblem literally: singular values and X's directions."""
    X, y = X - X.mean(axis=0), y - y.mean(axis=0)
    xx, yy = X.T @ X + k1 * np.eye(X.shape[1]), y.T @ y + k2 * np.eye(y.shape[1])
    values, vectors = linalg.eig(np.linalg.solve(xx, X.T @ y) @ np.linalg.solve(yy, y.T @ X))
    order = np.argsort(-values.real)[: min(X.shape[1], y.shape[1])]
    return np.sqrt(abs(values.real[order])), vectors.real[:, order]


def column_correlations(a, b):
    return np.array([np.corrcoef(u, v)[0, 1] for u, v in zip(a.T, b.T, strict=True)])


def largest_angle(a, b):
    return linalg.subspace_angles(a, b).max()


def stream(model, X, y, size=100, sample_weight=None, **kwargs):
    for start in range(0, X.shape[0], size):
        rows = slice(start, start + size)
        weights = None if sample_weight is None else sample_weight[rows]
        model.partial_fit(X[rows], y[rows], sample_weight=weights, **kwargs)
    return model


def state_of(model):
    """Return bytes that are equal exactly when nothing has changed."""
    return pickle.dumps(model)


@contextmanager
def allocating_less_than(megabytes):
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < megabytes * 1e6


def blobs(n_rows, width, n_classes, noise=1.0, seed=0):
    """Return round Gaussian classes, labelled "0", "1" and so on, in a random order."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(n_classes, size=n_rows)
    centres = rng.standard_normal((n_classes, width))
    return centres[codes] + noise * rng.standard_normal((n_rows, width)), codes.astype(str)


def three_views(n_rows, widths, seed=0):
    """Return views side by side that share two signals, in columns of different units."""
    rng = np.random.default_rng(seed)
    signals = rng.standard_normal((n_rows, 2)) * [1.0, 0.6]
    X = signals @ rng.standard_normal((2, sum(widths))) + rng.standard_normal((n_rows, sum(widths)))
    return 3 + X * rng.uniform(0.5, 2, sum(widths))


def quiet_signal(n_rows, width, seed=0):
    """The shared signal lies where the variance is least."""
    rng = np.random.default_rng(seed)
    x, y = rng.standard_normal((2, n_rows, width))
    y[:, -1] = 0.9 * x[:, -1] + 0.19**0.5 * y[:, -1]
    rotations = (np.linalg.qr(rng.standard_normal((width, width)))[0] for _ in range(2))
    return [
        view * np.geomspace(300, 1, width) @ turn
        for view, turn in zip((x, y), rotations, strict=True)
    ]


def residuals(view, confounds):
    design = np.column_stack([np.ones(len(view)), confounds])
    return view - design @ np.linalg.lstsq(design, view, rcond=None)[0]


def word_pairs(n_rows, width, n_tokens=8, skew=1, rng=None):
    """Return sparse word counts that share about half their tokens. ``skew=1`` is Zipf's law."""
    rng = rng or np.random.default_rng(0)
    chances = np.arange(1.0, width + 1) ** -skew
    shared, *own = rng.choice(width, (3, n_rows * n_tokens), p=chances / chances.sum())
    rows = np.arange(n_rows, dtype=np.int32).repeat(n_tokens)
    columns = (
        np.where(rng.random(len(rows)) < 0.7, shared, words).astype(np.int32) for words in own
    )
    return [sparse.csr_array((np.ones(len(rows)), (rows, c)), (n_rows, width)) for c in columns]


#: For tests of views that are noise, or are too wide for their ridges.
chance_is_expected = pytest.mark.filterwarnings("ignore:The high training correlations")
#: For tests of stochastic streams that are short, slow or only noise on purpose.
unsettled_is_expected = pytest.mark.filterwarnings("ignore:(What the|The) stream( has|'s rows)")


def split_scores(search):
    """Return the first candidate's score on each fold of a search."""
    return [scores[0] for key, scores in search.cv_results_.items() if key.startswith("split")]


def pooled_correlations(model, X, y, splits):
    """Correlate the held-out scores of all folds, each centred on the mean of that fold's rows."""
    parts = []
    for train, test in splits:
        scores = np.array(clone(model).fit(X[train], y[train]).transform(X, y))
        parts.append(scores[:, test] - scores[:, np.r_[train, test]].mean(axis=1, keepdims=True))
    a, b = np.concatenate(parts, axis=1)
    return (a * b).sum(axis=0) / np.sqrt((a * a).sum(axis=0) * (b * b).sum(axis=0))
