"""skcca's time over that of the NumPy that a user would write, or of a peer, in the same run."""

import warnings
from functools import partial
from os import environ
from pathlib import Path

import numpy as np
import pandas as pd
from _common import peak_megabytes, report, run_sections, seconds, stream
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg, signal
from sklearn.decomposition import TruncatedSVD
from wide import captions

from skcca import CanonicalRidge, CanonicalRidgeCV, MultiviewCCA, SparseCCA, StochasticRiemannianCCA
from skcca.datasets import fetch_split_images
from skcca.metrics import linear_cka
from skcca.stats import permutation_test


def best_times(*functions, repeats=3):
    """Run the functions in turn, and return each one's best time."""
    return np.min([[seconds(function) for function in functions] for _ in range(repeats)], axis=0)


def versus(label, peer, *ours, repeats=3):
    """Report the peer's seconds, and each of our times over that."""
    first, *others = best_times(peer, *ours, repeats=repeats)
    report(label, first, *(time / first for time in others))


def factor_views(n_rows, *widths, n_factors=30):
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((n_rows, n_factors)) * np.geomspace(0.5, 0.05, n_factors)
    return [
        factors @ rng.standard_normal((n_factors, d)) + rng.standard_normal((n_rows, d))
        for d in widths
    ]


def lagged_channels(n_rows, n_channels, n_lags):
    """Return two views of band-limited signals at 128 Hz, with lagged copies of each channel."""
    rng, band = np.random.default_rng(0), signal.butter(2, (1, 8), "band", fs=128, output="sos")
    shared, *own = signal.sosfilt(band, rng.standard_normal((3, n_channels, n_rows + n_lags - 1)))
    series = (part + 0.1 * rng.standard_normal((n_channels, 4)) @ shared[:4] for part in own)
    series = (part / part.std() + 0.05 * rng.standard_normal(part.shape) for part in series)
    return [sliding_window_view(part.T, n_lags, axis=0).reshape(n_rows, -1) for part in series]


def cholesky_recipe(X, y, n_components, ridge=1.0):
    X, y = X - X.mean(axis=0), y - y.mean(axis=0)
    A, B = (linalg.cholesky(v.T @ v + ridge * np.eye(v.shape[1]), lower=True) for v in (X, y))
    solve = partial(linalg.solve_triangular, lower=True)
    core = solve(B, solve(A, X.T @ y).T).T
    last = core.shape[1] - 1
    squares, right = linalg.eigh(core.T @ core, subset_by_index=(last + 1 - n_components, last))
    left = core @ right / np.sqrt(squares)
    return solve(A, left, trans="T"), solve(B, right, trans="T")


def dense():
    """seconds of the Cholesky recipe; over that, fit, with ridges of 1, and in float32; peak MB"""
    cases = (4000, (768, 1024), 64), (7000, (2400, 2200), 12), (9000, (3000, 100), 4), (0, (), 4)
    for n_rows, widths, k in cases:
        X, y = factor_views(n_rows, *widths) if n_rows else fetch_split_images()
        small = X.astype(np.float32), y.astype(np.float32)
        fit, fixed = (partial(CanonicalRidge(k, k1=r, k2=r).fit, X, y) for r in ("auto", 1.0))
        single = partial(CanonicalRidge(k, compute_dtype=np.float32).fit, *small)
        times = best_times(partial(cholesky_recipe, X, y, k), fit, fixed, single, repeats=5)
        label = f"{len(X):,} rows of {X.shape[1]:,} and {y.shape[1]:,}, k = {k}"
        report(label, times[0], *times[1:] / times[0], peak_megabytes(fit))


def automatic():
    """seconds of each solver, and of "auto" over the better one, with k = 8 and ridges of 1"""
    report("", "dense", "iterative", "auto")
    words = captions()[0]
    cases = {
        "factors, 2,200 columns": factor_views(6000, 2200, 2200),
        "lagged channels, 2,240 columns": lagged_channels(8000, 70, 32),
    } | {
        f"the {width:,} commonest words": [
            view[:, np.argsort(-view.getnnz(axis=0))[:width]] for view in words
        ]
        for width in (1000, 1500, 2000, 3000)
    }
    for name, views in cases.items():
        ridge = partial(CanonicalRidge, 8, k1=1, k2=1)
        models = (ridge(solver=name, max_iter=100) for name in ("dense", "iterative"))
        fits = (partial(model.fit, *views) for model in (*models, ridge()))
        times = best_times(*fits, repeats=1)
        report(name, *times[:2], times[2] / times[:2].min())


def several_views():
    """MultiviewCCA(4): seconds of the first case, and the second's over that"""

    def fit(X, n_views):
        edges = np.linspace(0, X.shape[1], n_views + 1).astype(int).tolist()
        views = {f"v{a}": slice(edges[a], edges[a + 1]) for a in range(n_views)}
        return partial(MultiviewCCA(4, views=views, ridge=100.0).fit, X)

    for width in (1600, 2100):
        X = np.hstack(factor_views(1400, *[width] * 3))
        versus(
            f"3 views of {width:,}: 1,300 rows, and 1,400", fit(X[:1300], 3), fit(X, 3), repeats=1
        )
    X = np.hstack(factor_views(200, *[40] * 50, n_factors=3))
    few, many = (fit(X[:, : 40 * count], count) for count in (20, 50))
    for job in (few, many):
        job.func.__self__.set_params(n_components=1, n_nonzero=5)
    versus("5 of 40 columns a view: 20 views, and 50", few, many, repeats=1)


def small():
    """a hundred fits of 80 x 6: seconds of cca-zoo's CCA, over that, ours, and with ridges of 1"""
    from cca_zoo.linear import CCA

    X, y = factor_views(80, 6, 6)
    versus(
        "two components",
        lambda: [CCA(2).fit([X, y]) for _ in range(100)],
        lambda: [CanonicalRidge(2).fit(X, y) for _ in range(100)],
        lambda: [CanonicalRidge(2, k1=1, k2=1).fit(X, y) for _ in range(100)],
        repeats=9,
    )


def permutations():
    """tumour mRNA and proteins: seconds of a dense fit, and one sparse permutation over that"""
    tumours = pd.read_csv(Path(environ["SKCCA_DATA"]) / "breast_tcga.csv.gz").query(
        "part == 'train'"
    )
    X, y = (tumours.filter(regex=f"^{name}").to_numpy() for name in ("mrna", "protein"))
    model = SparseCCA(2, n_nonzero_x=12, n_nonzero_y=12)
    tests = (partial(permutation_test, model, X, y, count, 0) for count in (1, 21))
    fit, one, more = best_times(lambda: [CanonicalRidge(2).fit(X, y) for _ in range(10)], *tests)
    report("12 columns a view, two components", fit / 10, (more - one) / 20 / (fit / 10))


def mnist():
    """seconds of an epoch of cca-zoo's StochasticCCAEY, and one pass in batches of 100 over that"""
    from cca_zoo.stochastic import StochasticCCAEY

    X, y = fetch_split_images()
    versus(
        "k = 4",
        lambda: StochasticCCAEY(4, batch_size=100, max_iter=1).fit([X, y]),
        lambda: stream(StochasticRiemannianCCA(4), X, y).x_weights_,
        repeats=7,
    )


def sentences():
    """seconds of TruncatedSVD(300) of both views; CanonicalRidge, and one pass, over that"""
    X, y = captions()[0]
    versus(
        "k = 64",
        lambda: [TruncatedSVD(300).fit(view) for view in (X, y)],
        lambda: CanonicalRidge(64).fit(X, y),
        lambda: stream(StochasticRiemannianCCA(64, k1=1, k2=1), X, y).x_weights_,
        repeats=2,
    )


def cka():
    """seconds of the formula, and linear_cka over that"""

    def formula(A, B):
        A, B = A - A.mean(axis=0), B - B.mean(axis=0)
        return np.sum((A.T @ B) ** 2) / np.linalg.norm(A.T @ A) / np.linalg.norm(B.T @ B)

    for n_rows, width in ((5000, 768), (500, 2048)):
        layers = factor_views(n_rows, width, width)
        jobs = partial(formula, *layers), partial(linear_cka, *layers)
        versus(f"{n_rows:,} rows of {width:,}", *jobs)


def searches():
    """seconds of CanonicalRidge, and the other model's fit over that"""
    X, y = factor_views(500, 384, 768)
    for k in (8, None):
        fits = (partial(model(k).fit, X, y) for model in (CanonicalRidge, CanonicalRidgeCV))
        versus(f"CanonicalRidgeCV({k}), 500 rows of 384 and 768", *fits, repeats=1)
    X, y = lagged_channels(20_000, 20, 24)
    fits = (partial(model(4).fit, X, y) for model in (CanonicalRidge, StochasticRiemannianCCA))
    versus("StochasticRiemannianCCA(4), 480 lagged columns", *fits, repeats=1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sections = dense, automatic, several_views, small, permutations, mnist, sentences, cka
    run_sections(__doc__, *sections, searches)
