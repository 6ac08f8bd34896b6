"""The matrices ``A`` and ``B`` of ``A w = value * B w``, for weights ``w`` of all the views."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._core.linalg import Array
from ..._core.scatter.protocol import Scatter, ridge_unit
from ..ridge.eigenproblem import singular_factor
from ..ridge.regulariser import Regulariser, RidgeChoice, automatic_ridge
from ..sparse.rare_columns import ridge_against_rare

#: A view counts at least this much beside the strongest, however large its ridge. That keeps the
#: direction which it has in the limit.
_LEAST_SAY = 1e-6
#: Values below this share of the strongest link are rounding error.
_NULL_VALUE = 1e-12


class Components(NamedTuple):
    """Each view's weights, of length 1 in ``B`` all together, and the eigenvalues.

    ``forced`` says that any data of this shape would give a correlation of 1. A sparse search
    adds whether it only ``sampled`` the pairs of columns, and whether it chose ``rare`` ones.
    """

    weights: list[Array]
    values: Array
    forced: bool
    converged: bool = True
    sampled: bool = False
    rare: bool = False


@dataclass(frozen=True)
class Criterion:
    """``A`` has the blocks ``links[a, b] * S[a, b]``, and ``B`` each view's regulariser.

    Those are scaled to stay finite as a ridge grows. So a view's weights are multiplied by its
    ``says``, and the values by ``factor``, to solve the problem as users state it.
    """

    scatter: Scatter
    regularisers: tuple[Regulariser, ...]
    links: Array
    view_weights: Array
    factor: float
    scale: bool

    @classmethod
    def of(
        cls,
        scatter: Scatter,
        ridges: Sequence[RidgeChoice],
        scale: bool,
        design: Array,
        counts: Sequence[int] | None = None,
    ) -> "Criterion":
        """Weigh each block by ``design``, for components of at most ``counts`` columns a view.

        An automatic ridge shrinks its view's scatter and keeps the trace. Simply added, the large
        one that suits uncorrelated columns would take away that view's say among three or more.
        """
        marginals, regularisers = scatter.marginals, []
        for view, (k, count) in enumerate(zip(ridges, counts or marginals.widths, strict=True)):
            k = _automatic_ridge(scatter, view, scale, count) if isinstance(k, str) else float(k)
            regularisers.append(Regulariser.of(marginals, view, k, scale))
        if is_a_pair(design):
            view_weights, factor = np.ones(2), singular_factor(regularisers)
        else:
            view_weights, factor = _view_weights(regularisers, ridges)
        return cls(
            scatter,
            tuple(regularisers),
            design * np.outer(view_weights, view_weights),
            view_weights,
            factor,
            scale,
        )

    @property
    def views(self) -> range:
        """The views' numbers."""
        return range(len(self.links))

    @property
    def ridges(self) -> tuple[float, ...]:
        """The ridges as numbers."""
        return tuple(regulariser.k for regulariser in self.regularisers)

    @cached_property
    def diagonals(self) -> list[Array]:
        """The diagonal of ``B``, by view."""
        parts = zip(self.regularisers, self.scatter.marginals.diagonals, strict=True)
        return [own.gain * diagonal + own.penalty for own, diagonal in parts]

    @property
    def null_value(self) -> float:
        """The value at or below which a component lies beyond the rank."""
        return _NULL_VALUE * float(self.links.max())

    def linked_pairs(self) -> list[tuple[int, int]]:
        """Return the pairs of different views that count, the earlier view first."""
        return linked_pairs(self.links)


def is_a_pair(design: Array) -> bool:
    """Tell whether the problem is canonical ridge's."""
    return len(design) == 2 and not design.trace()


def linked_pairs(design: Array) -> list[tuple[int, int]]:
    """Return the pairs of different views that a design links, the earlier view first."""
    return [(int(a), int(b)) for a, b in np.argwhere(np.triu(design, 1))]


def selection_cost(width: int, count: int) -> float:
    """Return about the logarithm of the number of ways to choose ``count`` columns."""
    return float(count * np.log(width / count))


def _automatic_ridge(scatter: Scatter, view: int, scale: bool, count: int) -> float:
    """Return a ridge for ``count`` chosen columns, which tends to the whole view's as they grow.

    ``doc/methods/sparse.rst`` gives the reason.
    """
    whole, marginals = automatic_ridge(scatter, view, scale), scatter.marginals
    diagonal, samples = marginals.diagonals[view], marginals.samples
    if count >= (width := int(np.count_nonzero(diagonal))):
        return whole
    typical = float(diagonal @ ridge_unit(marginals, view, scale) ** 2) / width
    load = (count + 2 * selection_cost(width, count)) / samples.counted_rows
    gains = 1 / (1 + load**2), 1 / (1 + whole / typical)
    ridge = typical * (1 / float(np.average(gains, weights=(width - count, count))) - 1)
    return ridge if scale else max(ridge, ridge_against_rare(marginals, view))


def _view_weights(
    regularisers: Sequence[Regulariser], ridges: Sequence[RidgeChoice]
) -> tuple[Array, float]:
    """Return the root of each view's gain over the largest, and that largest gain."""
    pairs = zip(regularisers, ridges, strict=True)
    gains = np.array([1.0 if isinstance(k, str) else own.gain for own, k in pairs])
    if not (factor := float(gains.max())):  # the limit of ridges that grow alike
        gains = np.array([own.share for own in regularisers])
    return np.maximum(np.sqrt(gains / gains.max()), _LEAST_SAY), factor
