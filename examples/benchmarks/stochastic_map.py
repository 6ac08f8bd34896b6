"""Where one pass of StochasticRiemannianCCA succeeds, and whether it says so when it does not.

Each view is a rotation of independent columns, whose two quietest hold the signal. The
population is known, so a model's held-out correlations are computed and not sampled.
"""

import warnings
from itertools import product
from typing import NamedTuple

import numpy as np
from _common import report, run_sections
from joblib import Parallel, delayed
from scipy.fft import dct

from skcca import CanonicalRidge, StochasticRiemannianCCA

ROWS, SPREADS = (2000, 40_000), (1, 100, 10_000)
STRENGTHS = (0.9, 0.8), (0.5, 0.4), (0.15, 0.12)
#: Each draws values of variance 1.
TAILS = {
    "Gaussian": lambda rng, shape: rng.standard_normal(shape),
    "t3 cells": lambda rng, shape: rng.standard_t(3, shape) / 3**0.5,
    "t5 rows": lambda rng, shape: (
        rng.standard_normal(shape) * np.sqrt(3 / rng.chisquare(5, (shape[1], 1)))
    ),
}


class Outcome(NamedTuple):
    pcc: float
    exact: float
    error: float
    warned: bool


def outcome(n_rows, width, spread, strengths, tails):
    """Stream the same rows into both solvers, and judge them in the population."""
    seed = [n_rows, width, spread, int(100 * strengths[0]), list(TAILS).index(tails)]
    rng, rho = np.random.default_rng(seed), np.array(strengths)
    lengths, signs = np.geomspace(spread**0.5, 1, width), rng.choice([-1, 1], (2, 1, width))
    ours, exact = StochasticRiemannianCCA(2, random_state=0), CanonicalRidge(2, k1=0, k2=0)
    has_exact = width <= 2048 and n_rows > 2 * width
    for _ in range(n_rows // 500):
        white = TAILS[tails](rng, (2, 500, width))
        white[1, :, -2:] = rho * white[0, :, -2:] + np.sqrt(1 - rho**2) * white[1, :, -2:]
        X, y = signs * dct(white * lengths, norm="ortho")
        for model in (ours, exact)[: 1 + has_exact]:
            model.partial_fit(X, y)

    def captured(model):
        weights = np.array([model.x_weights_.T, model.y_weights_.T])
        u, v = lengths * dct(signs * weights, type=3, norm="ortho")
        return np.sum((u * v)[:, -2:] @ rho / np.linalg.norm(u, axis=1) / np.linalg.norm(v, axis=1))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        true, warned = captured(ours), bool(caught)
        best = captured(exact) if has_exact else 0.0
    error = abs(ours.canonical_correlations_.sum() - true)
    return Outcome(true / rho.sum(), best / rho.sum(), error, warned)


def cell(runs):
    """Mean PCCs, with w if every run warned, and ! if a poor one was wrong in silence."""
    is_silent = any(run.pcc < 0.9 and not run.warned and run.error > 0.05 for run in runs)
    mark = "!" if is_silent else "w" * all(run.warned for run in runs)
    ours, exact = np.maximum(np.mean(runs, axis=0)[:2], 0)
    return f"{ours:.2f}/{exact:.2f}{mark}"


def sweep(widths):
    everything = []
    for n_rows in ROWS:
        report(f"{n_rows:,} rows; columns a view", *map(str, widths))
        for strengths in STRENGTHS:
            cells = [
                Parallel(-1)(
                    delayed(outcome)(n_rows, width, spread, strengths, tails)
                    for spread, tails in product(SPREADS, TAILS)
                )
                for width in widths
            ]
            report(f"  correlations {strengths}", *map(cell, cells))
            everything += [run for runs in cells for run in runs]
    if found := [run for run in everything if run.exact >= 0.5]:
        report("where the exact solver gets half", "runs", "worst", "warned")
        worst = min(run.pcc / run.exact for run in found)
        report("  one pass over exact", len(found), worst, sum(run.warned for run in found))
    for name, least, most in (("under 0.5", -1, 0.5), ("from 0.5 to 0.9", 0.5, 0.9)):
        runs = [run for run in everything if least <= run.pcc < most]
        errors = [run.error for run in runs if not run.warned]
        report(
            f"PCC {name}: runs, silent, their worst error",
            len(runs),
            len(errors),
            max(errors, default=0),
        )


def narrow():
    """mean PCC of one pass / of the exact solver; w: all warned; !: wrong in silence"""
    sweep((20, 200, 1000))


def wide():
    """the same with the low-rank metric, and no exact solver"""
    sweep((3000,))


if __name__ == "__main__":
    run_sections(__doc__, narrow, wide)
