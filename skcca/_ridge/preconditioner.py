"""An exact solve on each view's heaviest columns, its core, and a diagonal on the rest.

In text and other counts, the frequent columns carry both the leading components and the
near ties that slow an iteration down. A narrow view, such as labels, is all core.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from .._core.linalg import Array, column_dot, reciprocal, some_columns
from .._core.parallel import for_each_view, squared_lengths
from .._core.scatter import Marginals, Scatter
from .._core.spectrum import Spectrum, reduced, view_spectrum
from .problem import Regulariser

#: A core of all the columns and a few rows may hold this many values.
_MOST_CORE_VALUES = 2**25
#: A residual barely shows a ridge below this share of the typical column's sum of squares.
_UNSEEN_RIDGE = 0.01
#: Pairs of the core below this share of the smallest wanted value need no special care.
_WEAK_PAIR = 0.2
#: No pair of the core is amplified by more than this, or rounding would stall the last digits.
_MOST_AMPLIFIED = 1e6


class Core:
    """The heaviest columns of both views, whose decompositions serve any ridges."""

    def __init__(self, scatter: Scatter, sizes: Sequence[int]) -> None:
        self.columns = [_heaviest(scatter, view, size) for view, size in enumerate(sizes)]
        self._scatter = scatter.restricted(self.columns)
        self._spectra: dict[tuple[int, bool], Spectrum] = {}
        self._crosses: dict[tuple[bool, ...], Array] = {}

    def spectrum(self, view: int, k: float) -> Spectrum:
        """Return a view's axes, in the units of the ridge ``k``."""
        if (key := (view, k > 0)) not in self._spectra:
            self._spectra[key] = view_spectrum(self._scatter, view, 0.0 if k else None)
        return self._spectra[key]

    def cross(self, ridges: Sequence[float]) -> Array:
        """Return the scatter of one view's coordinates with the other's."""
        if (key := tuple(k > 0 for k in ridges)) not in self._crosses:
            spectra = [self.spectrum(view, k) for view, k in enumerate(ridges)]
            self._crosses[key] = reduced(self._scatter, spectra, 0, 1)
        return self._crosses[key]


class Residuals(NamedTuple):
    """Each view's residuals, what the preconditioner has made of them, and each pair's norm."""

    vectors: list[Array]
    prepared: list[Array]
    norms: Array


class Preconditioning(Protocol):
    """What an iteration needs of a preconditioner."""

    def measure(self, vectors: list[Array]) -> Residuals:
        """Return both views' residuals with their lengths in the approximate ``inv(B)``."""

    def solve(self, vectors: Sequence[Array]) -> list[Array]:
        """Apply the approximate ``inv(B)``."""

    def directions(self, residuals: Residuals, values: Array, active: Array) -> list[Array]:
        """Return a search direction for each active pair."""


@dataclass(frozen=True)
class _ViewPart:
    """``whitener`` makes B the identity on ``columns``; ``inverse`` is 0 there."""

    columns: Array
    whitener: Array
    inverse: Array

    def whitened(self, residual: Array) -> Array:
        return self.whitener.T @ residual[self.columns]

    def joined(self, residual: Array, coordinates: Array) -> Array:
        solved = residual * self.inverse[:, None]
        solved[self.columns] = self.whitener @ coordinates
        return solved


@dataclass(frozen=True)
class Preconditioner:
    """Approximate inverses of ``B`` and of ``value * B - A``.

    ``axes`` are the core's own canonical pairs, in whitened coordinates, and ``values`` theirs.
    """

    parts: tuple[_ViewPart, ...]
    axes: tuple[Array, ...]
    values: Array

    @classmethod
    def of(
        cls, scatter: Scatter, core: Core, regularisers: Sequence[Regulariser], count: int
    ) -> "Preconditioner":
        """Solve the core, for an iteration towards ``count`` pairs."""
        parts, roots = [], []
        for view, regulariser in enumerate(regularisers):
            diagonal, columns = scatter.marginals.diagonals[view], core.columns[view]
            if len(columns) < np.count_nonzero(diagonal) and is_underdetermined(
                scatter.marginals, view, regulariser
            ):
                inverse = within_the_rows(scatter.marginals, view, regulariser)
                parts.append(_ViewPart(np.zeros(0, int), np.zeros((0, 0)), inverse))
                continue
            spectrum = core.spectrum(view, regulariser.k)
            roots.append(np.sqrt(regulariser.eigenvalues(spectrum.values)))
            inverse = reciprocal(regulariser.gain * diagonal + regulariser.penalty)
            inverse[columns] = 0.0
            parts.append(_ViewPart(columns, spectrum.expand(np.diag(1 / roots[-1])), inverse))
        if len(roots) < len(parts):
            return cls(tuple(parts), tuple(part.whitener.T[:, :0] for part in parts), np.zeros(0))
        cross = core.cross([regulariser.k for regulariser in regularisers])
        left, values, right = _strong_pairs(cross / roots[0][:, None] / roots[1], count)
        return cls(tuple(parts), (left, right), values)

    @cached_property
    def _single(self) -> "Preconditioner":
        parts = tuple(
            _ViewPart(
                part.columns, part.whitener.astype(np.float32), part.inverse.astype(np.float32)
            )
            for part in self.parts
        )
        return Preconditioner(parts, tuple(a.astype(np.float32) for a in self.axes), self.values)

    def _like(self, array: Array) -> "Preconditioner":
        return self._single if array.dtype == np.float32 else self

    def measure(self, vectors: list[Array]) -> Residuals:
        parts = list(zip(self._like(vectors[0]).parts, vectors, strict=True))
        whitened = [part.whitened(vector) for part, vector in parts]
        squares = for_each_view(
            lambda a: squared_lengths(vectors[a], self.parts[a].inverse), vectors
        )
        squares += [column_dot(coordinates, coordinates) for coordinates in whitened]
        return Residuals(vectors, whitened, np.sqrt(np.sum(squares, axis=0, dtype=np.float64) / 2))

    def solve(self, vectors: Sequence[Array]) -> list[Array]:
        return [
            part.joined(v, part.whitened(v)) for part, v in zip(self.parts, vectors, strict=True)
        ]

    def directions(self, residuals: Residuals, values: Array, active: Array) -> list[Array]:
        """Apply the approximate ``inv(B - A / value)`` to each active pair's residual.

        On a pair of the core, that matrix is ``1 - s / value`` for the sum of both views'
        coordinates and ``1 + s / value`` for their difference. The core misses the pair's own
        value by some margin, and cannot tell apart values closer than that.
        """
        in_core = np.append(self.values, np.zeros(len(values)))[: len(values)]
        margins = np.max([abs(values - in_core), residuals.norms, values / _MOST_AMPLIFIED], axis=0)
        values, margins, strong = values[active], margins[active], self.values[:, None]
        dtype, typed = residuals.vectors[0].dtype, self._like(residuals.vectors[0])
        whitened = [part[:, active].astype(dtype) for part in residuals.prepared]
        x, y = (axes.T @ part for axes, part in zip(typed.axes, whitened, strict=True))
        along = (x + y) / 2 * (values * reciprocal(np.maximum(abs(values - strong), margins)) - 1)
        against = (x - y) / 2 * (values * reciprocal(values + strong) - 1)

        def direction(view: int) -> Array:
            change = (along - against if view else along + against).astype(dtype)
            vectors = some_columns(residuals.vectors[view], active)
            return typed.parts[view].joined(vectors, whitened[view] + typed.axes[view] @ change)

        return for_each_view(direction, residuals.vectors)

    def leading_weights(self, noise: Sequence[Array]) -> list[Array]:
        """Return the core's leading pairs as weights, in the mixture nearest to ``noise``.

        That makes them independent of the signs and rotations that LAPACK happens to choose.
        """
        width = noise[0].shape[1]
        pairs = [
            part.whitener @ axes[:, :width]
            for part, axes in zip(self.parts, self.axes, strict=True)
        ]
        left, _, right = np.linalg.svd(
            pairs[0].T @ noise[0][self.parts[0].columns], full_matrices=False
        )
        return [columns @ left @ right for columns in pairs]


def _heaviest(scatter: Scatter, view: int, size: int) -> Array:
    """Return the columns of most variance, or all if there are few enough rows to decompose."""
    diagonal, n_rows = scatter.marginals.diagonals[view], scatter.marginals.samples.n_rows
    live = np.flatnonzero(diagonal)
    if scatter.few_rows() and n_rows <= size and n_rows * len(live) <= _MOST_CORE_VALUES:
        return live
    # Rounding keeps ties, which counts are full of, however the sums were ordered.
    order = np.argsort(-np.round(np.log(diagonal[live]), 6), kind="stable")
    return np.sort(live[order[:size]])


def is_underdetermined(marginals: Marginals, view: int, regulariser: Regulariser) -> bool:
    """Tell whether many weights give the same training scores, and the ridge hardly minds."""
    scaled = marginals.diagonals[view] * regulariser.unit**2
    scaled = scaled[scaled > 0]
    wide = len(scaled) >= marginals.samples.n_rows
    return bool(wide and regulariser.k < _UNSEEN_RIDGE * np.median(scaled))


def within_the_rows(marginals: Marginals, view: int, regulariser: Regulariser) -> Array:
    """Invert a multiple of the ridge's own metric, which keeps weights in the span of the rows.

    The solution lies there. Any other preconditioner adds weights that no training row sees,
    which the residual would barely show, and which spoil the scores of new rows.
    """
    unit = regulariser.unit
    typical = marginals.diagonals[view] @ unit**2 / marginals.samples.n_rows
    return unit**2 / regulariser.eigenvalues(typical)


def _strong_pairs(cross: Array, count: int) -> tuple[Array, Array, Array]:
    """Return the singular triplets that come near the leading ``count``."""
    if cross.shape[0] > cross.shape[1]:
        return _strong_pairs(cross.T, count)[::-1]
    squares, vectors = np.linalg.eigh(cross @ cross.T)
    squares, vectors = squares[::-1], vectors[:, ::-1]
    kept = squares > max(_WEAK_PAIR**2 * squares[:count][-1], 1e-10 * squares[0])
    values, left = np.sqrt(squares[kept]), vectors[:, kept]
    return left, values, cross.T @ left / values
