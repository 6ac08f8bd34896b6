"""Error rates of the permutation test and coverage of the bootstrap, in simulation."""

import numpy as np
from _common import report, run_sections
from joblib import Parallel, delayed

from skcca import CanonicalRidge
from skcca.stats import bootstrap, permutation_test


def draw(seed, n_rows, widths, heavy_tails=False):
    """Each column is its view's signal times a weight, plus noise. The signals are one."""
    rng = np.random.default_rng(seed)
    signal = rng.standard_normal((n_rows, 1))
    noise = (lambda size: rng.standard_t(4, size)) if heavy_tails else rng.standard_normal
    return [signal * np.linspace(1, 0, width) + noise((n_rows, width)) for width in widths]


def p_values(seed, k, *shape):
    return permutation_test(CanonicalRidge(2, k1=k, k2=k), *draw(seed, *shape), 199, seed).p_value


def permutation():
    """share of 400 runs that reject at 5%, with one true component"""
    report("", "first", "second")
    for name, case in {
        "200 rows, 6 and 5 columns, CCA": (0.0, 200, (6, 5)),
        "the same with heavy tails": (0.0, 200, (6, 5), True),
        "100 rows, 20 and 20 columns, CCA": (0.0, 100, (20, 20)),
        "100 rows, 20 and 20 columns, k = 100": (100.0, 100, (20, 20)),
        "40 rows, 120 and 21 columns, k = 100": (100.0, 40, (120, 21)),
        "40 rows, 120 and 21 columns, PLS": (np.inf, 40, (120, 21)),
    }.items():
        runs = Parallel(2)(delayed(p_values)(seed, *case) for seed in range(400))
        report(name, *(np.array(runs) <= 0.05).mean(axis=0))


def covered(seed, n_rows, widths=(6, 5)):
    result = bootstrap(CanonicalRidge(1, k1=0, k2=0), *draw(seed, n_rows, widths), 199, seed)
    weights = [np.linspace(1, 0, width) for width in widths]
    powers = [w @ w for w in weights]
    truths = [w * np.sqrt((1 + 1 / p) / (1 + w**2)) for w, p in zip(weights, powers, strict=True)]
    truths.append(np.sqrt(np.prod([p / (1 + p) for p in powers])))
    intervals = result.x_loadings, result.y_loadings, result.correlations
    pairs = zip(intervals, truths, strict=True)
    return [
        np.mean((low.ravel() <= true) & (true <= high.ravel())) for (_, low, high), true in pairs
    ]


def coverage():
    """share of 95% intervals that hold the truth, in 200 runs with 6 and 5 columns"""
    report("", "X loading", "y loading", "corr.")
    for n_rows in (100, 400):
        runs = Parallel(2)(delayed(covered)(seed, n_rows) for seed in range(200))
        report(f"{n_rows} rows", *np.mean(runs, axis=0))


if __name__ == "__main__":
    run_sections(__doc__, permutation, coverage)
