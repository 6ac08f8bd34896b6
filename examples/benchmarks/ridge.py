"""The speed and memory of CanonicalRidge and CanonicalRidgeCV."""

import tempfile
from pathlib import Path

import numpy as np
from _common import compare_times, peak_megabytes, report, run_sections, seconds, stream
from sklearn.cross_decomposition import CCA
from sklearn.model_selection import GridSearchCV

from skcca import CanonicalRidge, CanonicalRidgeCV
from skcca.datasets import fetch_split_images


def speed():
    """split MNIST, k = 4, the final solve included"""
    from cca_zoo.linear import RidgeCCA

    X, y = fetch_split_images()
    Z = np.hstack([X, y])
    compare_times({
        "Z.T @ Z": lambda: Z.T @ Z,
        "fit": lambda: CanonicalRidge(4).fit(X, y),
        "partial_fit in batches of 100": lambda: stream(CanonicalRidge(4), X, y).x_weights_,
        "cca-zoo RidgeCCA": lambda: RidgeCCA(4, shrinkage=1e-4).fit([X, y]),
    })  # fmt: skip
    report("scikit-learn CCA, one run", seconds(lambda: CCA(4).fit(X, y)))


def single():
    """split MNIST in float32, k = 4, against the float64 product"""
    X, y = fetch_split_images()
    Z, small = np.hstack([X, y]), [view.astype(np.float32) for view in (X, y)]
    model = CanonicalRidge(4, compute_dtype=np.float32)
    compare_times({"Z.T @ Z": lambda: Z.T @ Z, "fit": lambda: model.fit(*small)}, repeats=15)
    exact = CanonicalRidge(4).fit(X, y).canonical_correlations_
    report("largest change in a correlation", abs(model.canonical_correlations_ - exact).max())


def memory():
    """peak MB of fit on memory maps of split MNIST"""
    halves = fetch_split_images()
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            maps = []
            for name, half in zip("Xy", halves, strict=True):
                shape = copies * len(half), half.shape[1]
                maps.append(np.memmap(Path(folder) / name, np.float64, "w+", shape=shape))
                maps[-1].reshape(copies, *half.shape)[:] = half
            report(f"{shape[0]:,} rows", peak_megabytes(lambda m=maps: CanonicalRidge(4).fit(*m)))


def wide():
    """60 rows and 20,000 columns a view: seconds, peak MB"""
    X, y = np.random.default_rng(0).standard_normal((2, 60, 20_000))
    for name, train in {
        "fit": lambda: CanonicalRidge(4).fit(X, y),
        "partial_fit in batches of 10": lambda: stream(CanonicalRidge(4), X, y, 10).x_weights_,
    }.items():
        report(name, seconds(train), peak_megabytes(train))


def search():
    """a 5 x 5 grid with 5 folds on split MNIST, k = 4"""
    X, y = fetch_split_images()
    ridges = [0.1, 1.0, 10.0, 100.0, 1000.0]
    slow = GridSearchCV(CanonicalRidge(4), {"k1": ridges, "k2": ridges})
    fast = CanonicalRidgeCV(4, k1s=ridges, k2s=ridges)
    times = [seconds(lambda model=model: model.fit(X, y)) for model in (slow, fast)]
    report("seconds: GridSearchCV, CanonicalRidgeCV, ratio", *times, times[0] / times[1])
    scores = [model.cv_results_["mean_test_score"] for model in (slow, fast)]
    report("largest difference in a score", abs(scores[0] - scores[1]).max())


if __name__ == "__main__":
    run_sections(__doc__, speed, single, memory, wide, search)
