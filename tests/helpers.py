"""Plain reference formulas and small tools. Nothing here uses the package's numerics."""

import pickle
import tracemalloc
from contextlib import contextmanager

import numpy as np
from scipy import linalg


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
