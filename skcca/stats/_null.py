"""The statistics of a study, and what shuffling its rows makes of them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._core.linalg import Array
from ._correlations import fisher
from ._residuals import Residuals
from ._shuffles import Shuffles
from ._study import Study, take
from ._whitened import Whitened, go_together

#: So many fixed rotations give the mean and spread that put refitted models on one scale.
_ROTATIONS = 24
#: Values that differ by less than this share are equal.
TIED = 1e-9


@dataclass(frozen=True)
class Forms:
    """The plain form of the problem, and after it any form with balanced rows.

    ``shared`` marks the components whose rows have a scale in common, and so need both.
    """

    forms: tuple[Whitened, ...]
    shared: Array
    shuffles: Shuffles

    @classmethod
    def of(cls, study: Study, shuffles: Shuffles, count: int, balance: bool | None) -> "Forms":
        """Prepare ``count`` components. If ``balance`` is None, the rows' lengths decide."""
        residuals = Residuals.of_model(study.model, study.data, shuffles.centred)
        if shuffles.moves_groups and residuals.nuisance.shape[1] > 1:
            residuals = residuals.with_unit_means(shuffles.units)
            forms = [_weighted(residuals, np.ones((len(study), 1)), count)]
        else:
            forms = [Whitened.of(residuals.rows, residuals.nuisance, count)]
        shared = np.array([
            go_together(forms[0].lengths(j, shuffles.centred)) if balance is None else balance
            for j in range(count)
        ])  # fmt: skip
        if shared.any():
            weights = residuals.balancing_weights(use_y=not hasattr(study.model, "classes_"))
            forms.append(_weighted(residuals, weights, count))
        return cls(tuple(forms), shared, shuffles)

    @property
    def values(self) -> Array:
        """The statistics, with a row for each form."""
        return np.array([form.values for form in self.forms])

    def permuted(self, rng: np.random.Generator) -> Array:
        """Return the statistics after a shuffle."""
        order = self.shuffles.order(rng)
        return np.array([form.permuted(order) for form in self.forms])

    def refitted(self, study: Study, rng: np.random.Generator) -> Array:
        """Return the same for a model that is fitted again, on the scale of this one."""
        shuffled = replace(study, y=take(study.y, self.shuffles.order(rng)))
        try:
            other = Forms.of(shuffled, self.shuffles, 1, len(self.forms) > 1)
        except ValueError:  # such as a selector that finds nothing in shuffled rows
            return np.zeros_like(self.values)
        (mean, spread), (other_mean, other_spread) = self.yardstick, other.yardstick
        return np.tanh(mean + spread * (fisher(other.values) - other_mean) / other_spread)

    @cached_property
    def yardstick(self) -> tuple[Array, Array]:
        """Each statistic's mean and spread on Fisher's scale, for unrelated Gaussian rows."""
        groups = self.shuffles.centred
        n_rows = len(self.shuffles.units) - (0 if groups is None else groups.max())
        null = fisher(np.array([form.rotated(n_rows, _ROTATIONS) for form in self.forms]))
        return null.mean(axis=1), np.maximum(null.std(axis=1), TIED)


def _weighted(residuals: Residuals, weights: Array, count: int) -> Whitened:
    """Return the form under some weights, scaled like the plain one so that no value exceeds 1."""
    views, nuisance = residuals.rows_under(weights)
    views = [rows / (np.linalg.norm(rows, 2) or 1.0) if rows.size else rows for rows in views]
    return Whitened.of(views, nuisance, count)
