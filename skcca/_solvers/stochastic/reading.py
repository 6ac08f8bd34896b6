"""Reading canonical pairs out of a stochastic CCA solver's averaged weights."""

import numpy as np

from ..._core.linalg import (
    Array,
    canonical_pairs,
    column_dot,
    eigenpairs,
    inverse_root,
    whitener,
)
from ..solution import Solution, ViewSolution, finish, require_variation
from .stream import AveragedView, StochasticSettings, StochasticState, ridges_of


def best_pairs(
    state: StochasticState[object], settings: StochasticSettings
) -> tuple[Array, Array, Array]:
    """Solve canonical ridge within the span of the averaged weights.

    Returns the combinations of X's averages, the criterion, and those of y's.
    """
    split = state.views[0].average.shape[1]
    sides = slice(split), slice(split, None)
    whiteners = []
    for view, ridge, side in zip(state.views, ridges_of(state, settings), sides, strict=True):
        # Measurements of a moving average blur the view's rank. Its covariance with the
        # scores is a combination of centred rows, so the rank is still sharp there.
        spanned = view.covariance * inverse_root(view.columns.variance)[:, None]
        spanned *= inverse_root(column_dot(spanned, spanned))
        rank = len(eigenpairs(spanned.T @ spanned, 1e-12)[0])
        plain = state.gram[side, side]
        live = eigenpairs(plain)[1][:, :rank]
        if live.shape[1] == len(plain):
            live = np.eye(len(plain))
        white = live @ whitener(live.T @ (ridge.gain * plain + ridge.share * view.lengths) @ live)
        whiteners.append((white, rank))
    (x_white, x_rank), (y_white, y_rank) = whiteners
    x_mix, values, y_mix = canonical_pairs(x_white, state.gram[sides], y_white)
    rank = min(x_rank, y_rank)
    return x_mix[:, :rank], values[:rank], y_mix[:, :rank]


def read(
    state: StochasticState[object], settings: StochasticSettings, keep_width: bool
) -> Solution:
    """Return the best components of the averaged weights."""
    x, y = state.views
    require_variation(state.tally.n_rows, x.columns.variance, y.columns.variance)
    x_mix, values, y_mix = (a[..., : settings.n_components] for a in best_pairs(state, settings))
    rank = len(values)
    mix = np.block([[x_mix, np.zeros_like(x_mix)], [np.zeros_like(y_mix), y_mix]])
    unbiased = state.tally.weight / state.tally.dof

    def solved(view: AveragedView, weights: Array, own: Array) -> ViewSolution:
        std = np.sqrt(view.columns.variance * unbiased)
        weights = view.average @ weights * (std > 0)[:, None]
        return ViewSolution(view.columns.mean, std, weights, view.covariance @ own * unbiased)

    gains = np.prod([ridge.gain for ridge in ridges_of(state, settings)])
    return finish(
        solved(x, x_mix, mix[:, :rank]),
        solved(y, y_mix, mix[:, rank:]),
        y.covariance @ mix[:, :rank] * unbiased,
        mix.T @ state.gram @ mix * unbiased,
        values * np.sqrt(gains),
        settings.n_components if keep_width else rank,
    )
