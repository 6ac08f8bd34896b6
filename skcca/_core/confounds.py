"""The scatter of what is left of every view once some of the first one's columns are regressed out.

Those columns, the confounds, keep their places and count as constant.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from .centered import Adjusted, Centered
from .linalg import SINGLE_EPS, Array, column_dot, eigenpairs, inverse_root
from .memory import require_memory
from .scatter import (
    DENSE_COST,
    Marginals,
    Products,
    Scatter,
    Sources,
    pick,
    product_noise,
    rounding_scatter,
    times,
)
from .warn import warn

#: Confounds are redundant, as one-hot columns are, along an axis with less variance than the first
#: of these. One with the second times the products' rounding is resolved.
_REDUNDANT, _RESOLVED = 1e-11, 5.0
#: A column needs double precision once this many times its sum of squares has cancelled.
_DELICATE = 100.0
#: Such columns are multiplied out this many at a time.
_STRIP = 64
#: Matrices of one row a column and one column a confound that are alive at once.
_WORKING_COPIES = 4


@dataclass(frozen=True)
class Regression:
    """Each view's least-squares ``slopes`` on the confounds, one row a column.

    The confounds are these ``columns`` of the first view, and had this ``mean`` and ``rank``.
    """

    columns: Array
    mean: Array
    slopes: tuple[Array, ...]
    rank: int

    @classmethod
    def of(cls, marginals: Marginals, columns: Array, crosses: Sequence[Array]) -> "Regression":
        """Solve it from each view's scatter with the confounds. Redundant ones are harmless."""
        unit = inverse_root(marginals.diagonals[0][columns])
        correlations = crosses[0][columns] * unit * unit[:, None]
        if marginals.product_eps >= SINGLE_EPS:
            sizes, noise = abs(np.linalg.eigvalsh(correlations)), product_noise(marginals, 0)
            if (
                (sizes > _REDUNDANT) & (sizes < _RESOLVED * (noise[columns] * unit**2).max())
            ).any():
                warn(
                    "Some confounds, such as a year and its square, are so nearly redundant that "
                    "compute_dtype=float32 cannot remove them. Centre them before taking powers, "
                    "or use compute_dtype=np.float64."
                )
        values, vectors = eigenpairs(correlations)
        axes = unit[:, None] * vectors
        real = values > rounding_scatter(marginals, 0)[columns] @ np.square(axes)
        white = axes[:, real] / np.sqrt(values[real])
        slopes = tuple(
            (diagonal > 0)[:, None] * (cross @ white @ white.T)
            for diagonal, cross in zip(marginals.diagonals, crosses, strict=True)
        )
        return cls(columns, marginals.means[0][columns], slopes, int(real.sum()))


@dataclass(frozen=True)
class PartialScatter:
    """The blocks ``S[a, b] - slopes[a] @ halves[b].T - halves[a] @ slopes[b].T``.

    On the rows that gave the slopes, that is the Schur complement of the confounds' block.
    ``confounds`` are their centred values, if the rows are few.
    """

    marginals: Marginals
    whole: Scatter
    slopes: tuple[Array, ...]
    halves: tuple[Array, ...]
    confounds: Array | None

    @classmethod
    def fitted(cls, whole: Scatter, columns: Array) -> tuple["PartialScatter", Regression]:
        """Learn the regression from a scatter, and take it out. Each confound costs it a row."""
        crosses = _crosses(whole, columns)
        regression = Regression.of(whole.marginals, columns, crosses)
        partial, samples = cls._of(whole, regression, crosses), whole.marginals.samples
        samples = replace(samples, n_rows=samples.n_rows - regression.rank)
        marginals = replace(partial.marginals, samples=samples, n_confounds=regression.rank)
        return replace(partial, marginals=marginals), regression

    @classmethod
    def held_out(cls, whole: Scatter, regression: Regression) -> "PartialScatter":
        """Take out a regression that other rows gave."""
        return cls._of(whole, regression, _crosses(whole, regression.columns))

    @classmethod
    def _of(
        cls, whole: Scatter, regression: Regression, crosses: Sequence[Array]
    ) -> "PartialScatter":
        old, columns, slopes = whole.marginals, regression.columns, regression.slopes
        square, mean = crosses[0][columns], old.means[0][columns]
        halves = tuple(
            cross - part @ square / 2 for cross, part in zip(crosses, slopes, strict=True)
        )
        means = tuple(
            before - part @ (mean - regression.mean)
            for before, part in zip(old.means, slopes, strict=True)
        )
        cancelled = tuple(np.square(part) @ np.diag(square) for part in slopes)
        inherited = rounding_scatter(old, 0)[columns]
        rounding = tuple(np.square(part) @ inherited for part in slopes)
        new, diagonals = replace(old, means=means, cancelled=cancelled, inherited=rounding), []
        for view, (part, half) in enumerate(zip(slopes, halves, strict=True)):
            left = old.diagonals[view] - 2 * column_dot(part.T, half.T)
            diagonals.append(left * (left > rounding_scatter(new, view)))
        diagonals[0][columns] = 0.0
        few = whole.few_rows()
        confounds = few and few[0][0].restricted(columns).dot(np.eye(len(columns)))
        # The residuals' extremes are unknown, so each column's shrink with its standard deviation.
        extremes = tuple(
            means[view][:, None]
            + (old.extremes[view] - old.means[view][:, None])
            * (np.sqrt(left) * inverse_root(old.diagonals[view]))[:, None]
            for view, left in enumerate(diagonals)
        )
        new = replace(new, diagonals=tuple(diagonals), extremes=extremes)
        return cls(new, whole, slopes, halves, confounds)

    @cached_property
    def _live(self) -> list[Array]:
        return [diagonal > 0 for diagonal in self.marginals.diagonals]

    @cached_property
    def _delicate(self) -> list[Array]:
        parts = zip(self.marginals.cancelled, self.marginals.diagonals, strict=True)
        return [(gone > _DELICATE * left) & (left > 0) for gone, left in parts]

    @property
    def product_cost(self) -> float:
        return self.whole.product_cost + 6 * DENSE_COST * sum(part.size for part in self.slopes)

    def products(self, weights: Sequence[Array]) -> Products:
        dtype = weights[0].dtype
        safe = np.float64 if any(map(np.any, self._delicate)) else dtype
        weights = [
            np.multiply(columns, live[:, None], dtype=safe)
            for columns, live in zip(weights, self._live, strict=True)
        ]
        products = self.whole.products(weights)
        for b, columns in enumerate(weights):
            along, halved = self.slopes[b].T @ columns, self.halves[b].T @ columns
            for a, row in enumerate(products):
                row[b] -= self.slopes[a] @ halved + self.halves[a] @ along
                row[b][~self._live[a]] = 0.0
        return [[part.astype(dtype, copy=False) for part in row] for row in products]

    def block(self, a: int, b: int) -> Array:
        block = self.whole.block(a, b) - self.slopes[a] @ self.halves[b].T
        block -= self.halves[a] @ self.slopes[b].T
        block[~self._live[a]] = block[:, ~self._live[b]] = 0.0
        return block

    def sum_of_squares(self, view: int, unit: Array) -> float:
        """Squaring would double the digits that delicate columns lose."""
        delicate = self._delicate[view]
        plain = unit * (self._live[view] & ~delicate)
        slopes, halves = (plain[:, None] * part[view] for part in (self.slopes, self.halves))
        image = plain[:, None] * times(self.whole, view, plain[:, None] * halves)[view]
        mixed = slopes.T @ halves
        total = self.whole.sum_of_squares(view, plain) - 4 * np.vdot(slopes, image)
        total += 2 * (np.vdot(slopes.T @ slopes, halves.T @ halves) + np.vdot(mixed, mixed.T))
        places = np.flatnonzero(delicate)
        for start in range(0, len(places), _STRIP):
            chosen = places[start : start + _STRIP]
            strip = times(self, view, _selector(len(unit), chosen))[view] * unit[chosen]
            total += (unit**2 + plain**2) @ np.square(strip).sum(axis=1)
        return float(total)

    def is_dense(self, view: int) -> bool:
        return self.whole.is_dense(view)

    def restricted(self, columns: Sequence[Array], sources: Sources = None) -> "PartialScatter":
        return PartialScatter(
            self.marginals.restricted(columns, sources),
            self.whole.restricted(columns, sources),
            pick(self.slopes, columns, sources),
            pick(self.halves, columns, sources),
            self.confounds,
        )

    def few_rows(self) -> tuple[tuple[Centered, ...], Array] | None:
        return self._residual_rows

    @cached_property
    def _residual_rows(self) -> tuple[tuple[Centered, ...], Array] | None:
        if (few := self.whole.few_rows()) is None or self.confounds is None:
            return None
        views = tuple(
            Adjusted(rows.data, rows.offset, self.confounds, part)
            if sparse.issparse(rows.data)
            else Centered(rows.data - self.confounds @ part.T, rows.offset)
            for rows, part in zip(few[0], self.slopes, strict=True)
        )
        return views, few[1]


def _crosses(scatter: Scatter, columns: Array) -> list[Array]:
    """Return each view's scatter with some columns of the first."""
    widths = scatter.marginals.widths
    require_memory(
        8.0 * _WORKING_COPIES * sum(widths) * len(columns),
        f"Regressing {len(columns):,} confounds out of {sum(widths):,} columns",
        "Use fewer confounds, or fewer columns.",
    )
    return times(scatter, 0, _selector(widths[0], columns))


def _selector(width: int, columns: Array) -> Array:
    return (np.arange(width)[:, None] == columns).astype(np.float64)
