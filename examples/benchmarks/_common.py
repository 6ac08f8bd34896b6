"""Measuring and reporting, for all the benchmarks."""

import argparse
import time
import tracemalloc
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

# Several peers are run for a fixed number of passes on purpose.
warnings.simplefilter("ignore", ConvergenceWarning)


def run_sections(description, *sections):
    """Run the sections that the command line names, or all of them."""
    by_name = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(by_name)}")
    names = parser.parse_args().sections or list(by_name)
    if unknown := set(names) - set(by_name):
        parser.error(f"unknown sections {sorted(unknown)}; choose from {list(by_name)}")
    for name in names:
        print(f"\n== {name}: {by_name[name].__doc__}", flush=True)
        by_name[name]()


def report(label, *values):
    cells = (value if isinstance(value, str) else f"{value:.4g}" for value in values)
    print(f"{label:<52}", *(f"{cell:>9}" for cell in cells), flush=True)


def stream(model, X, y, size=100, **arguments):
    for start in range(0, X.shape[0], size):
        model.partial_fit(X[start : start + size], y[start : start + size], **arguments)
    return model


def seconds(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def compare_times(functions, repeats=7):
    """Run the functions in turn, and report each one's times over those of the first."""
    times = np.array([[seconds(f) for f in functions.values()] for _ in range(repeats)])
    report("", "median s", "ratio", "best s", "ratio")
    for name, column in zip(functions, times.T, strict=True):
        median, best = np.median(column), column.min()
        report(name, median, median / np.median(times[:, 0]), best, best / times[:, 0].min())


def peak_megabytes(function):
    """Return the most memory that Python and NumPy hold at once during a call."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


class Reference:
    """The PCC of any pair of weight matrices, from covariances in plain NumPy."""

    def __init__(self, X, y):
        covariance, split = np.cov(X, y, rowvar=False), X.shape[1]
        self.xx, self.yy = covariance[:split, :split], covariance[split:, split:]
        self.xy = covariance[:split, split:]
        self.exact = self.correlations(np.eye(split), np.eye(y.shape[1]))

    def correlations(self, U, V):
        x_white, y_white = _whitener(U.T @ self.xx @ U), _whitener(V.T @ self.yy @ V)
        return np.linalg.svd(x_white.T @ U.T @ self.xy @ V @ y_white, compute_uv=False)

    def pcc(self, U, V):
        return self.correlations(U, V).sum() / self.exact[: U.shape[1]].sum()

    def of_model(self, model):
        return self.pcc(model.x_weights_, model.y_weights_)


def _whitener(covariance):
    std = np.sqrt(np.diag(covariance))
    scale = np.divide(1, std, out=np.zeros_like(std), where=std > 0)
    values, vectors = np.linalg.eigh(covariance * np.outer(scale, scale))
    kept = values > 1e-10 * values[-1]
    return scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])
