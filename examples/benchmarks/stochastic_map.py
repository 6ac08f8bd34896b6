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

from skcca import StochasticRiemannianCCA

ROWS, WIDTHS, SPREADS = (2000, 40_000), (20, 200, 1000, 3000), (1, 100, 10_000)
STRENGTHS, SEEDS = ((0.9, 0.8), (0.5, 0.4), (0.15, 0.12)), (0, 1, 2)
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
    error: float
    warned: bool


def learn(n_rows, width, spread, strengths, tails, seed):
    """Return a streamed model, and its two correlations in the population."""
    rng, rho = np.random.default_rng(seed), np.array(strengths)
    lengths, signs = np.geomspace(spread**0.5, 1, width), rng.choice([-1, 1], (2, 1, width))
    model = StochasticRiemannianCCA(2, random_state=seed)
    for _ in range(n_rows // 500):
        white = TAILS[tails](rng, (2, 500, width))
        white[1, :, -2:] = rho * white[0, :, -2:] + np.sqrt(1 - rho**2) * white[1, :, -2:]
        model.partial_fit(*signs * dct(white * lengths, norm="ortho"))
    weights = np.array([model.x_weights_.T, model.y_weights_.T])
    u, v = lengths * dct(signs * weights, type=3, norm="ortho")
    return model, (u * v)[:, -2:] @ rho / np.linalg.norm(u, axis=1) / np.linalg.norm(v, axis=1)


def outcome(*setting):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model, true = learn(*setting)
    error = abs(model.canonical_correlations_.sum() - true.sum())
    return Outcome(true.sum() / sum(setting[3]), error, bool(caught))


def cell(runs):
    """The lowest PCC, with w if all runs under 0.9 warned, and ! if one was wrong in silence."""
    poor = [run for run in runs if run.pcc < 0.9]
    mark = "w" if poor and all(run.warned for run in poor) else ""
    silent = any(not run.warned and run.error > 0.05 for run in poor)
    return f"{max(min(run.pcc for run in runs), 0):.2f}{'!' if silent else mark}"


def sweep():
    """the lowest PCC of three seeds; w: warned; !: under 0.9, no warning, and a wrong report"""
    everything = []
    for tails, n_rows in product(TAILS, ROWS):
        report(f"{tails}, {n_rows:,} rows; columns a view", *map(str, WIDTHS))
        for strengths, spread in product(STRENGTHS, SPREADS):
            runs = Parallel(-1)(
                delayed(outcome)(n_rows, width, spread, strengths, tails, seed)
                for width, seed in product(WIDTHS, SEEDS)
            )
            cells = (cell(runs[i : i + len(SEEDS)]) for i in range(0, len(runs), len(SEEDS)))
            report(f"  correlations {strengths}, spread {spread:,}", *cells)
            everything += runs
    report("", "runs", "warned", "max error")
    for name, good in (("PCC of 0.9 or more", True), ("PCC under 0.9", False)):
        runs = [run for run in everything if (run.pcc >= 0.9) == good]
        worst = max((run.error for run in runs if not run.warned), default="none")
        report(f"{name}; error where not warned", len(runs), sum(r.warned for r in runs), worst)


if __name__ == "__main__":
    run_sections(__doc__, sweep)
