"""What the exact estimators share: a summary of the rows that grows and merges."""

from typing import Any, Self, TypeVar

import numpy as np

from .._core.moments import Summary, require_room
from .._inputs.pairs import PairedData
from .._inputs.parameters import check_number
from .._inputs.reading import Schema
from .._solvers.exact.dense import RidgeSolution
from .._solvers.solution import correlations_are_forced
from .cca import BaseCCA, check_width, warn_if_degenerate
from .estimator import Model, StreamingEstimator, fitted

RidgeT = TypeVar("RidgeT", bound=RidgeSolution)


def checked(solution: RidgeT, n_rows: int) -> RidgeT:
    """Warn about a degenerate solution, and return it."""
    warn_if_degenerate(solution, correlations_are_forced(solution, solution.ridges, n_rows))
    return solution


class ExactStreamingCCA(BaseCCA[Summary, RidgeT], StreamingEstimator[Summary, RidgeT]):
    """Base of the estimators that only accumulate moments, and solve when they are read."""

    _fixed_parameters = ("half_life",)
    half_life: float | None

    k1_ = fitted(lambda self: self._solution.ridges[0])
    k2_ = fitted(lambda self: self._solution.ridges[1])
    singular_values_ = fitted(lambda self: self._solution.singular_values)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("half_life", self.half_life, positive=True, also=(None,))

    def _fit_state(self, schema: Schema, data: PairedData) -> Summary:
        return self._update_state(None, schema, data).compacted()

    def _update_state(self, state: Summary | None, schema: Schema, data: PairedData) -> Summary:
        check_width(self.n_components, schema)
        state = state or Summary(schema.widths, self.half_life and float(self.half_life))
        return data.added_to(state)

    def merge(self, other: Any) -> Self:
        """Take in a model fitted on other rows, as if its rows had followed this one's.

        Parameters
        ----------
        other : CanonicalRidge or ProbabilisticCanonicalRidge
            Fitted on the same columns and classes, with the same ``half_life``. It is not
            changed, and its other parameters do not matter.

        Returns
        -------
        self : object
            Equal to a model fitted on both sets of rows. It may have been unfitted.
        """
        if not isinstance(other, ExactStreamingCCA):
            raise TypeError(
                "other must be a fitted CanonicalRidge or ProbabilisticCanonicalRidge; "
                f"got {type(other).__name__}."
            )
        self._check_parameters()
        new = other._fitted_model
        empty = Summary(new.schema.widths, new.state.half_life)
        old = vars(self).get("_model") or Model(new.schema, 0, self._fixed(), empty)
        self._require_unchanged(old)
        if new.fixed != old.fixed:
            raise ValueError("other has another half_life. Only models that forget alike merge.")
        _require_same_columns(old.schema, new.schema, type(self).__name__)
        check_width(self.n_components, old.schema)
        require_room(old.schema.widths, old.state.n_rows + new.state.n_rows, 0.0)
        state = old.state.merged(new.state)
        self._model = Model(old.schema, old.n_rows + new.n_rows, old.fixed, state)
        return self

    def _solve_key(self) -> Any:
        self._check_parameters()
        return tuple(repr(getattr(self, name, None)) for name in _SOLVE_PARAMETERS)


_SOLVE_PARAMETERS = ("n_components", "k1", "k2", "scale", "prior_weight")


def _require_same_columns(own: Schema, other: Schema, owner: str) -> None:
    own.x.require_same(other.x, "X", owner)
    own.y.layout.require_same(other.y.layout, "y", owner)
    a, b = own.y.classes, other.y.classes
    if (a is None) != (b is None) or not (a is None or b is None or np.array_equal(a, b)):
        raise ValueError(
            f"other has classes {b}, and this model {a}. Give every part the same classes= in "
            "partial_fit, or the same target_type."
        )
