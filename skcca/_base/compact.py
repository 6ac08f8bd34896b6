"""``compact``: a copy of an estimator that only serves."""

from dataclasses import replace
from typing import Any, ClassVar, Self, cast

from .._core.warn import warn
from .._inputs.params import check_float_type
from .._inputs.reading import Schema
from .._models.alignment import CompactOptions, ReferenceScores
from .._models.protocol import CompactModel
from .attributes import on_snapshot, with_own_requests
from .estimator import Estimator, SolutionT

#: Aligned scores are near enough if the earlier ones have a slope on them within these limits.
_AGREEMENT = 0.5, 2.0
#: A compact copy can still follow these parameters.
_FREE_PARAMETERS = {"n_jobs", "verbose"}


class CompactMixin(Estimator[Any, Any, SolutionT]):
    """For an estimator whose solution has a ``compact`` method, which gives a ``CompactModel``."""

    #: The estimators whose scores this one's can be aligned to, as users call them.
    _aligns_to: ClassVar[str]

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
        schema, earlier = self._reference(align_to)
        self._require_same_columns(self._schema, schema, "align_to")
        return self._compacted(earlier, dtype)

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
        is_compact = self.__sklearn_is_fitted__() and self._learned.compact
        if is_compact and (names := sorted(set(params) - _FREE_PARAMETERS)):
            raise ValueError(
                f"This {type(self).__name__} is a compact copy, which cannot follow a change to "
                f"{names[0]}. Change the full model and compact it again, or clone this one."
            )
        super().set_params(**params)
        return self

    def _reference(self, align_to: Any) -> tuple[Schema, ReferenceScores]:
        """Return the columns that an earlier estimator reads, and its scores of them."""
        if getattr(align_to, "_aligns_to", None) != self._aligns_to:
            raise TypeError(
                f"align_to must be a fitted {self._aligns_to}; got {type(align_to).__name__}."
            )
        earlier = align_to._snapshot()
        return earlier._schema, earlier._model.linear_scores

    def _compacted(
        self, earlier: ReferenceScores | None, dtype: Any, is_one_hot: bool = False
    ) -> Self:
        """A y that is read as numbers keeps its classifier too, if it ``is_one_hot``."""
        learned, copy = self._fitted, with_own_requests(self)
        if learned.compact and earlier is None and dtype is None:
            return copy
        target = learned.schema.y
        dtype = check_float_type("dtype", float if dtype is None else dtype)
        options = CompactOptions(
            dtype, earlier, target.predicts == "numbers", target.classifies or is_one_hot
        )
        model: CompactModel = cast(Any, self._solution).compact(self._model, options)
        if model.alignment and not _AGREEMENT[0] <= model.alignment.agreement <= _AGREEMENT[1]:
            warn(
                "The scores agree poorly with align_to's even when aligned: on the training rows, "
                f"those have a slope of {model.alignment.agreement:.2f} on these, where 1 is "
                "ideal. Compute any stored scores afresh."
            )
        copy._learned = replace(learned, state=None, compact=model)
        if config := vars(self).get("_sklearn_output_config"):  # set_output edits it in place
            copy._sklearn_output_config = dict(config)
        return copy
