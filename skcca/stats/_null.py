"""The statistics of a study, and what shuffling its rows makes of them."""

from dataclasses import dataclass, replace

import numpy as np

from .._core.linalg import Array
from ._correlations import fisher
from ._residuals import Residuals
from ._searched import Searched, dense_residuals, sparse_problem
from ._shuffles import Shuffles
from ._study import Study, take
from ._whitened import Whitened, go_together

#: Values that differ by less than this share are equal.
TIED = 1e-9


@dataclass(frozen=True)
class Forms:
    """The plain form of the problem, and after it any form with balanced rows.

    ``shared`` marks the components whose rows have a scale in common, and so need both.
    """

    forms: tuple[Whitened | Searched, ...]
    shared: Array
    shuffles: Shuffles
    residuals: Residuals

    @classmethod
    def of(
        cls, study: Study, shuffles: Shuffles, count: int, balance: bool | None = None
    ) -> "Forms":
        """Prepare ``count`` components. If ``balance`` is None, the rows' lengths decide."""
        model, data, weights = study.model, study.data, None
        problem = sparse_problem(model, data)
        residuals = Residuals.of_model(model, data, shuffles.centred, shrunk=problem is not None)
        if shuffles.moves_groups:
            nuisance = residuals.nuisance.with_families(shuffles.units)
            residuals, weights = replace(residuals, nuisance=nuisance), np.ones(len(shuffles.units))
        forms, factors = [residuals.whitened(count, weights)], [np.ones(len(data))]
        # Outliers that make a component of their own push each real one to a later place.
        shared = np.maximum.accumulate([
            go_together(forms[0].lengths(j)) if balance is None else balance for j in range(count)
        ])  # fmt: skip
        if shared.any():
            factors.append(residuals.balancing_weights(use_y=not hasattr(model, "classes_")))
            forms.append(residuals.whitened(count, factors[-1]))
        if problem is None:
            return cls(tuple(forms), shared, shuffles, residuals)
        rows, searched = dense_residuals(data, residuals.nuisance), []
        for form, own in zip(forms, factors, strict=True):
            views = [own[:, None] * view for view in rows]
            searched.append(Searched.of(views, form.nuisance, problem, shuffles, count))
        return cls(tuple(searched), shared, shuffles, residuals)

    def pairs(self) -> tuple[Array, Array]:
        """Return the statistics that are reported, and the components' plain correlations."""
        if isinstance(plain := self.forms[0], Searched):
            return plain.found[0], plain.found[1]
        return self.residuals.pairs(plain.count)

    @property
    def values(self) -> Array:
        """The statistics, with a row for each form."""
        return np.array([form.values for form in self.forms])

    def permuted(self, rng: np.random.Generator) -> Array:
        """Return the statistics after a shuffle."""
        order = self.shuffles.order(rng)
        return np.array([form.permuted(order) for form in self.forms])

    def refitted(
        self, study: Study, yardstick: tuple[Array, Array], rng: np.random.Generator
    ) -> Array:
        """Return the same for a model that is fitted again, on this one's ``yardstick``."""
        shuffled = replace(study, y=take(study.y, self.shuffles.order(rng)))
        try:
            other = Forms.of(shuffled, self.shuffles, 1, len(self.forms) > 1)
        except ValueError:  # such as a selector that finds nothing in shuffled rows
            return np.zeros_like(self.values)
        (mean, spread), (other_mean, other_spread) = yardstick, other.yardstick()
        return np.tanh(mean + spread * (fisher(other.values) - other_mean) / other_spread)

    def yardstick(self) -> tuple[Array, Array]:
        """Return each statistic's mean and spread on Fisher's scale, for unrelated rows."""
        null = fisher(np.array([form.by_chance() for form in self.forms]))
        return null.mean(axis=1), np.maximum(null.std(axis=1), TIED)
