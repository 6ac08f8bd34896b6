"""Shrinkage discriminant analysis of X itself, against which the codes must prove their worth."""

from dataclasses import dataclass

import numpy as np

from ..._core.centered import Centered
from ..._core.columns import Tally
from ..._core.linalg import EPS, Array, column_dot, inverse_root, reciprocal
from ..._core.records import stored_as
from ..discriminant import Discriminant, class_means
from ..exact.regulariser import shrinkage_ridge
from .model import blend, diagonal, divide, outer, plus_diagonal

#: A column's variance within classes is at least this share of its squared unit.
_LEAST_SHARE = 1e-8
#: OAS is best for the covariance. Its inverse needs more shrinkage on a wide table, so the ridge
#: grows by this share for each column a row, up to the second number of times.
_WIDTH_FACTOR, _MOST_FACTOR = 2.0, 5.0


@stored_as("class moments")
@dataclass(frozen=True)
class ClassMoments:
    """X's covariance, full or diagonal, and its covariance with one-hot y. They never forget."""

    tally: Tally
    means: tuple[Array, ...]
    covariance: Array
    cross: Array

    @classmethod
    def of(
        cls, views: tuple[Centered, ...], centres: list[Array], weights: Array, square: Array
    ) -> "ClassMoments":
        """Summarise a block, given X's mean ``square`` about the first of the ``centres``."""
        shares = (weights / weights.sum())[:, None]
        x_gap, y_gap = (view.tdot(shares) for view in views)
        y = views[1].dot(np.eye(len(y_gap))) - y_gap.T
        means = centres[0] + x_gap[:, 0], centres[1] + y_gap[:, 0]
        covariance = square - outer(x_gap, x_gap, square)
        return cls(Tally.of(weights), means, covariance, views[0].tdot(shares * y))

    def __add__(self, new: "ClassMoments") -> "ClassMoments":
        tally = self.tally + new.tally
        rate = new.tally.weight / tally.weight
        pairs = list(zip(self.means, new.means, strict=True))
        x_gap, y_gap = ((now - before)[:, None] for before, now in pairs)
        spread = rate * (1 - rate) * x_gap
        return ClassMoments(
            tally,
            tuple(before + rate * (now - before) for before, now in pairs),
            blend(self.covariance, new.covariance, rate) + outer(spread, x_gap, self.covariance),
            blend(self.cross, new.cross, rate) + spread @ y_gap.T,
        )

    def discriminant(self, squared_units: Array) -> Discriminant:
        """Return the classifier of X less its mean.

        Correlations within classes shrink by the OAS formula. A column's variance within them
        gets a row's worth of its unit, as a rare column's own says little.
        """
        priors = self.means[1]
        means = class_means(self.cross.T, priors).T
        within = self.covariance - outer(self.cross, means, self.covariance)
        variance = np.maximum(diagonal(within), 0.0)
        left = variance * reciprocal(diagonal(self.covariance))
        added = squared_units * (left / self.tally.effective_rows + _LEAST_SHARE)
        if within.ndim == 1:
            within = variance + added
        else:
            scale = inverse_root(variance + added)
            correlations = within * scale * scale[:, None]
            trace, width = max(np.trace(correlations), EPS), int(np.count_nonzero(variance)) or 1
            ridge = shrinkage_ridge(self.tally, width, trace, np.sum(correlations**2) / trace**2)
            ridge *= min(1 + _WIDTH_FACTOR * width / self.tally.effective_rows, _MOST_FACTOR)
            kept = 1 / (1 + ridge * width / trace)
            within = plus_diagonal(kept * within, (1 - kept) * variance + added)
        slopes = divide(within, means)
        return Discriminant.from_slopes(slopes, column_dot(slopes, means), priors)
