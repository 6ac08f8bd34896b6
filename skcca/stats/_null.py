"""The statistics of a study, and what shuffling its rows makes of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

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
    def of(
        cls,
        residuals: Residuals,
        model: Any,
        shuffles: Shuffles,
        count: int,
        balance: bool | None = None,
    ) -> "Forms":
        """Prepare ``count`` components. If ``balance`` is None, the rows' lengths decide."""
        weights = None
        if shuffles.moves_groups:
            nuisance = residuals.nuisance.with_families(shuffles.units)
            residuals, weights = replace(residuals, nuisance=nuisance), np.ones(len(shuffles.units))
        forms = [residuals.whitened(count, weights)]
        # Outliers that make a component of their own push each real one to a later place.
        shared = np.maximum.accumulate([
            go_together(forms[0].lengths(j)) if balance is None else balance for j in range(count)
        ])  # fmt: skip
        if shared.any():
            weights = residuals.balancing_weights(use_y=not hasattr(model, "classes_"))
            forms.append(residuals.whitened(count, weights))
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
            residuals = Residuals.of_model(shuffled.model, shuffled.data, self.shuffles.centred)
            other = Forms.of(residuals, shuffled.model, self.shuffles, 1, len(self.forms) > 1)
        except ValueError:  # such as a selector that finds nothing in shuffled rows
            return np.zeros_like(self.values)
        (mean, spread), (other_mean, other_spread) = self.yardstick, other.yardstick
        return np.tanh(mean + spread * (fisher(other.values) - other_mean) / other_spread)

    @cached_property
    def yardstick(self) -> tuple[Array, Array]:
        """Each statistic's mean and spread on Fisher's scale, for unrelated Gaussian rows."""
        null = fisher(np.array([form.rotated(_ROTATIONS) for form in self.forms]))
        return null.mean(axis=1), np.maximum(null.std(axis=1), TIED)
