"""Cross-validating a grid of ridges from moments, with one decomposition a view and fold."""

import time
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product

import numpy as np

from ..._core.centered import Centered
from ..._core.linalg import Array, column_dot, inverse_root, pad_columns
from ..._core.moments import Summary
from ..solution import require_rows, require_variation
from .dense import canonical_coordinates, coherence, ridge_unit, view_spectrum
from .spectra import Pair, Spectrum, pair_of

#: The default grid, in units of the view's mean positive eigenvalue.
_DEFAULT_GRID = np.array([1e-3, 1e-2, 0.1, 0.3, 1.0, 3.0, 100.0])


def default_grid(pair: Pair, side: int, scale: bool) -> Array:
    """Return ridges from nearly CCA, for even the smallest column, to nearly PLS."""
    diagonal = pair.diagonals[side] * ridge_unit(pair, side, scale) ** 2
    diagonal = diagonal[diagonal > 0]
    typical = diagonal.sum() / min(len(diagonal), pair.tally.n_rows - 1)
    return np.append(min(1e-5 * typical, 1e-2 * diagonal.min()), typical * _DEFAULT_GRID)


def complements(parts: Sequence[Summary], outside: Summary) -> Iterator[Summary]:
    """Yield, for each part, ``outside`` merged with all the other parts.

    Halving takes n log n merges and holds log n summaries. Subtracting a part from the
    total would be shorter, but leaves rounding noise in columns that become constant.
    """
    if len(parts) == 1:
        yield outside
        return
    halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    for half, other in (halves, halves[::-1]):
        yield from complements(half, reduce(Summary.merged, other, outside).compacted())


def score_fold(
    train: Summary,
    test: Summary,
    grids: Sequence[Array],
    n_components: int | None,
    scale: bool,
) -> tuple[Array, Array, float]:
    """Fit every pair of ridges on ``train``, and measure its scores on ``test``.

    Returns the scatter of the held-out scores about their own mean and about the training
    mean, each of shape (candidates, 3, components) with the middle axis xx, yy and xy; and
    the seconds taken for each candidate.
    """
    began = time.perf_counter()
    require_rows(train.n_rows)
    fitted, held_out = pair_of(train), pair_of(test)
    require_variation(fitted.tally.n_rows, *fitted.diagonals)
    width = n_components or min(*train.widths, train.n_rows)
    spectra = [_spectra(fitted, side, grid, scale) for side, grid in enumerate(grids)]
    reduced: dict[tuple[bool, ...], tuple[Array, ...]] = {}
    results = []
    for ridges in product(*grids):
        key = tuple(bool(k > 0) for k in ridges)
        axes = [options[positive] for options, positive in zip(spectra, key, strict=True)]
        if key not in reduced:
            reduced[key] = _reduce(fitted, held_out, axes)
        core, xx, yy, xy, x_gap, y_gap = reduced[key]
        u, _, v = canonical_coordinates(core, axes, ridges, n_components)
        u, v = u * fitted.tally.dof**0.5, v * fitted.tally.dof**0.5
        own = np.array([column_dot(u, xx @ u), column_dot(v, yy @ v), column_dot(u, xy @ v)])
        a, b = x_gap @ u, y_gap @ v
        shifted = own + held_out.tally.weight * np.array([a * a, b * b, a * b])
        results.append(pad_columns(np.array([own, shifted]), width))
    own, shifted = np.swapaxes(results, 0, 1)
    return own, shifted, (time.perf_counter() - began) / len(results)


def can_be_scored(test: Summary) -> bool:
    """Tell whether a fold has a meaningful correlation: two rows always give 1 or -1."""
    return test.n_rows > 2 and all(diagonal.any() for diagonal in pair_of(test).diagonals)


def total_correlation(scatters: Array) -> Array:
    """Sum the correlations that scatters from :func:`score_fold` imply, over components."""
    xx, yy, xy = np.moveaxis(scatters, -2, 0)
    return (xy * inverse_root(xx) * inverse_root(yy)).sum(axis=-1)


def _spectra(pair: Pair, side: int, grid: Array, scale: bool) -> dict[bool, Spectrum]:
    """Return the decompositions that a grid needs, by whether the ridge is positive."""
    smallest = {bool(k > 0): float(k) or None for k in sorted(grid, reverse=True)}
    return {key: view_spectrum(pair, side, k, scale) for key, k in smallest.items()}


def _reduce(fitted: Pair, held_out: Pair, axes: Sequence[Spectrum]) -> tuple[Array, ...]:
    gaps = (
        spectrum.reduce(Centered((new - old)[None], np.zeros_like(old)))[0]
        for spectrum, new, old in zip(axes, held_out.means, fitted.means, strict=True)
    )
    blocks = (held_out.reduced(axes, a, b) for a, b in ((0, 0), (1, 1), (0, 1)))
    return coherence(fitted, axes), *blocks, *gaps
