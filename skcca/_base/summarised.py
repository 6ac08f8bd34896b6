"""The estimators whose state is a summary of the rows, which grows and merges exactly."""

from typing import Any, ClassVar, Self

from .._core.sufficient_stats import SufficientStatistics
from .._inputs.pairs import PairedData
from .._inputs.params import check_number
from .._inputs.reading import Schema
from .estimator import Model, SolutionT, StreamingEstimator
from .reads import fitted


class SummarisedEstimator(StreamingEstimator[SufficientStatistics, SolutionT]):
    """Base of the estimators that only accumulate moments, and solve when they are read."""

    _fixed_parameters = ("half_life",)
    #: The estimators that this one can merge, as users call them.
    _merges: ClassVar[str]
    half_life: float | None

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("half_life", self.half_life, positive=True, also=(None,))

    def _check_schema(self, schema: Schema) -> None:
        """Refuse columns that do not suit the parameters."""

    def _before_rows(self, state: SufficientStatistics, data: PairedData) -> SufficientStatistics:
        """Refuse rows that could not be solved, and return the state set up to take them in."""
        return state

    def _fit_state(self, schema: Schema, data: PairedData) -> SufficientStatistics:
        return self._update_state(None, schema, data).compacted()

    def _update_state(
        self, state: SufficientStatistics | None, schema: Schema, data: PairedData
    ) -> SufficientStatistics:
        self._check_schema(schema)
        state = state or SufficientStatistics(
            schema.widths, self.half_life and float(self.half_life)
        )
        return data.added_to(self._before_rows(state, data))

    def merge(self, other: Any) -> Self:
        """Take in a model fitted on other rows, as if its rows had followed this one's.

        Parameters
        ----------
        other : estimator
            Fitted on the same columns and classes, with the same ``half_life``. The exact
            two-view estimators merge with each other. A ``MultiviewCCA`` needs one with the same
            views and confounds. It is not changed, and its other parameters do not matter.

        Returns
        -------
        self : object
            Equal to a model fitted on both sets of rows. It may have been unfitted.
        """
        if getattr(other, "_merges", None) != self._merges:
            raise TypeError(f"other must be a fitted {self._merges}; got {type(other).__name__}.")
        self._check_parameters()
        new = other._full_model
        empty = SufficientStatistics(new.schema.widths, new.state.half_life)
        is_fitted = self.__sklearn_is_fitted__()
        old = self._full_model if is_fitted else Model(new.schema, 0, self._fixed(), empty)
        self._require_unchanged(old)
        if new.fixed != old.fixed:
            raise ValueError("other has another half_life. Only models that forget alike merge.")
        self._require_same_columns(old.schema, new.schema, "other")
        self._check_schema(old.schema)
        state = old.state.merged(new.state)
        self._model = Model(old.schema, old.n_rows + new.n_rows, old.fixed, state)
        return self

    @fitted
    def _n_features_out(self) -> int:
        """Naming the scores, as a notebook does, needs no solve."""
        if not self.__sklearn_is_fitted__() or self._is_solved() or self.n_components is None:
            return int(self._served.width)
        self._check_parameters()
        return self.n_components
