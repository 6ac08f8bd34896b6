"""``compact``: a copy of a model that only serves."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from .._core.linalg import Array, Matrix
from .._core.warn import warn
from .._inputs.params import check_float_type
from .._models.alignment import ReferenceScores
from .estimator import Model, SolutionT, StateT, TwoViewEstimator
from .reads import on_snapshot, shallow_copy

#: Aligned scores are near enough if the earlier ones have a slope on them within these limits.
_AGREEMENT = 0.5, 2.0
#: A compact copy can still follow these parameters.
_FREE_PARAMETERS = {"n_jobs", "verbose"}


class CompactMixin(TwoViewEstimator[StateT, SolutionT]):
    """The methods of an estimator that can be stripped to what it serves."""

    #: The estimators whose scores this one's can be aligned to, as users call them.
    _aligns_to: ClassVar[str]

    @abstractmethod
    def _compact_state(self, dtype: Any, earlier: ReferenceScores | None) -> Any:
        """Return the record that serves, with an ``alignment`` if there is an earlier model."""

    @abstractmethod
    def _linear_scores(self, rows: Sequence[Matrix]) -> list[Array]:
        """Return each view's reported scores of paired rows, or for codes their linear part."""

    @on_snapshot
    def compact(self, *, align_to: Any = None, dtype: Any = None) -> Self:
        """Return a copy that holds only what ``transform``, ``predict`` and ``score`` need.

        It has no row and no scatter, so it cannot learn more, follow ``set_params``, or give
        loadings and ``inverse_transform``. It is stored under the same promise as any model.

        Parameters
        ----------
        align_to : estimator, default=None
            An earlier model of the same columns, or its compact copy. The scores are rotated and
            shifted into its axes, so that those which it gave can still be searched. The coder's
            atoms are put in its order. ``predict`` and ``score`` do not change. A warning says if
            the two models differ too much.
        dtype : {np.float32, np.float64}, default=None
            The type of the stored weights. float32 halves the size, and is refused where it would
            change scores by 0.1% of their spread. None is float64.

        Returns
        -------
        compact : object
            Of the same class. This model is not changed.
        """
        if align_to is None:
            return self._compacted(None, dtype)
        earlier = self._earlier(align_to)
        self._require_same_columns(
            self._fitted_model.schema, earlier._fitted_model.schema, "align_to"
        )
        return self._compacted(earlier._linear_scores, dtype)

    def set_params(self, **params: Any) -> Self:
        """Set parameters, as in scikit-learn. A compact copy refuses those that it cannot follow.

        Parameters
        ----------
        **params : dict
            Constructor arguments.

        Returns
        -------
        self : object
            The estimator.
        """
        if self._is_compact and (names := sorted(set(params) - _FREE_PARAMETERS)):
            raise ValueError(
                f"This {type(self).__name__} is a compact copy, which cannot follow a change to "
                f"{names[0]}. Change the full model and compact it again, or clone this one."
            )
        super().set_params(**params)
        return self

    def _earlier(self, model: Any) -> "CompactMixin[Any, Any]":
        if getattr(model, "_aligns_to", None) != self._aligns_to:
            raise TypeError(
                f"align_to must be a fitted {self._aligns_to}; got {type(model).__name__}."
            )
        earlier: CompactMixin[Any, Any] = model._pinned()
        return earlier

    def _compacted(self, earlier: ReferenceScores | None, dtype: Any) -> Self:
        if dtype is not None:
            check_float_type("dtype", dtype)
        model, copy = self._fitted_model, shallow_copy(self)
        if self._is_compact and earlier is None and dtype is None:
            return copy
        state = self._compact_state(np.dtype(dtype), earlier)
        if earlier and not _AGREEMENT[0] <= state.alignment.agreement <= _AGREEMENT[1]:
            warn(
                "The scores agree poorly with align_to's even when aligned: on the training rows, "
                f"those have a slope of {state.alignment.agreement:.2f} on these, where 1 is "
                "ideal. Compute any stored scores afresh."
            )
        copy._model = Model(model.schema, model.n_rows, model.fixed, state)
        if config := vars(self).get("_sklearn_output_config"):  # set_output edits it in place
            copy._sklearn_output_config = dict(config)
        return copy
