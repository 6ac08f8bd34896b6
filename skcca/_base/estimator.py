"""What every estimator shares: reading inputs, all-or-nothing updates and lazy solving."""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED

from .._core.linalg import Array, Matrix
from .._core.outliers import ClipBounds
from .._core.records import stored_as
from .._core.warn import warn
from .._inputs.arrays import NumericView
from .._inputs.containers import read_view
from .._inputs.pairs import PairedData
from .._inputs.params import check_choice, check_count, check_flag
from .._inputs.reading import Schema, read_known, read_known_x, read_new, read_scored
from .._inputs.targets import TARGET_TYPES, read_known_target
from .._models.alignment import Compact
from .._solvers.solution import NotEnoughData
from .classifier import LabelsMixin
from .persistence import VersionedPickle
from .reads import LazyAttributes, fitted, on_snapshot, shallow_copy


class Solved(Protocol):
    """What every estimator's solution tells."""

    @property
    def means(self) -> tuple[Array, ...]:
        """Each view's column means."""

    @property
    def width(self) -> int:
        """The number of components."""


StateT = TypeVar("StateT")
SolutionT = TypeVar("SolutionT", bound=Solved)


@stored_as("model")
@dataclass(frozen=True)
class Model(Generic[StateT]):
    """All that an estimator has learned. One assignment replaces it.

    ``fixed`` holds the parameters that the state cannot follow, as name-value pairs.
    ``cache`` keeps the last solution, and is not stored.
    """

    schema: Schema
    n_rows: int
    fixed: tuple[tuple[str, Any], ...]
    state: StateT
    cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)


class NotKept(ValueError, AttributeError):
    """A compact copy lacks what was asked for."""


class TwoViewEstimator(
    VersionedPickle,
    LazyAttributes,
    LabelsMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    BaseEstimator,
    Generic[StateT, SolutionT],
    metaclass=ABCMeta,
):
    """Base of the estimators whose first view is ``X`` and whose second is ``y``."""

    __metadata_request__inverse_transform: ClassVar = {"Z": UNUSED}
    #: Parameters that cannot change once a stream has begun.
    _fixed_parameters: ClassVar[tuple[str, ...]] = ()

    n_components: int | None
    scale: bool
    target_type: str
    _model: Model[StateT]

    @abstractmethod
    def _solve(self, model: Model[StateT]) -> SolutionT:
        """Return the solution that the state and the current parameters give."""

    @abstractmethod
    def _predictor(self) -> Callable[[Matrix], Array]:
        """Return the map from a block of X to the expected coded second view."""

    @abstractmethod
    def _reconstruct(self, solution: SolutionT, scores: Array) -> Array:
        """Map a block of scores back to X's space."""

    def _solve_key(self) -> Hashable:
        """Return the current parameters on which the solution depends, beyond the state."""
        return None

    def _check_parameters(self) -> None:
        check_count("n_components", self.n_components, also=(None,))
        check_flag("scale", self.scale)
        check_choice("target_type", self.target_type, TARGET_TYPES)

    @on_snapshot
    def predict(self, X: Any) -> Array:
        """Return the expected second view, or for labels the likeliest class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The first view.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            In the units and shape of the y that was fitted. Classes are always 1-D.
        """
        target = self._fitted_model.schema.y
        predict = self._predictor() if target.classes is None else self._decider()
        view = self._read_x(X)
        dtype = view.dtype if target.classes is None else target.classes.dtype
        return view.map(lambda rows: target.decode(predict(rows)), dtype)

    @on_snapshot
    def inverse_transform(self, Z: Any) -> Array:
        """Map scores back to the first view's space.

        Parameters
        ----------
        Z : array-like of shape (n_samples, n_components)
            Output of :meth:`transform`.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The expected first view, given the scores.
        """
        solution, view = self._solution, read_view(Z, "Z")
        if view.layout.width != solution.width:
            raise ValueError(
                f"Z has {view.layout.width} columns, but the model has {solution.width} "
                "components. Pass the output of transform."
            )
        return view.map(lambda scores: self._reconstruct(solution, scores))

    def _adopt(self, schema: Schema, data: PairedData, state: StateT) -> Self:
        """Replace the model with a new one, but only if that can be solved."""
        model = Model(schema, data.n_given, self._fixed(), state)
        self._solution_of(model)
        self._model = model
        return self

    def _fixed(self) -> tuple[tuple[str, Any], ...]:
        return tuple((name, getattr(self, name)) for name in self._fixed_parameters)

    def _solution_of(self, model: Model[StateT]) -> SolutionT:
        key = self._solve_key()
        solution = model.cache.get(key)
        if solution is None:
            solution = self._solve(model)
            model.cache.clear()
            model.cache[key] = solution
        return solution

    @property
    def _fitted_model(self) -> Model[StateT]:
        if "_model" not in vars(self):
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )
        return self._model

    @property
    def _is_compact(self) -> bool:
        return "_model" in vars(self) and isinstance(self._model.state, Compact)

    @property
    def _full_model(self) -> Model[StateT]:
        if self._is_compact:
            raise NotKept(
                f"This {type(self).__name__} is a compact copy, which keeps only what transform, "
                "predict and score need. It has no statistics of the training rows, so it cannot "
                "learn more or describe them. Use the model that it was made from."
            )
        return self._fitted_model

    @property
    def _solution(self) -> SolutionT:
        try:
            return self._solution_of(self._full_model)
        except NotEnoughData as error:
            raise NotFittedError(str(error)) from None

    @property
    def _served(self) -> Any:
        """The solution, or the record that a compact copy keeps in its place."""
        return self._model.state if self._is_compact else self._solution

    def _pinned(self) -> Self:
        return shallow_copy(self)

    def _is_solved(self) -> bool:
        model = vars(self).get("_model")
        return model is not None and (self._is_compact or self._solve_key() in model.cache)

    def _require_same_columns(self, own: Schema, other: Schema, whose: str) -> None:
        """Refuse another model that reads other columns or classes."""
        own.x.require_same(other.x, "X", type(self).__name__)
        own.y.require_same(other.y, whose, type(self).__name__)

    def _read_first(
        self, X: Any, y: Any, sample_weight: Any, classes: Any = None
    ) -> tuple[Schema, PairedData]:
        return read_new(X, y, sample_weight, self.target_type, classes)

    def _reads_labels(self) -> bool | None:
        if "_model" in vars(self):
            return self._model.schema.y.classes is not None
        return {"labels": True, "continuous": False}.get(str(self.target_type))

    def _read_x(self, X: Any) -> NumericView:
        return read_known_x(X, self._fitted_model.schema, type(self).__name__)

    def _read_y(self, y: Any) -> NumericView:
        return read_known_target(y, self._fitted_model.schema.y, type(self).__name__)

    def _read_pair(self, X: Any, y: Any, sample_weight: Any = None) -> PairedData:
        return read_known(X, y, sample_weight, self._fitted_model.schema, type(self).__name__)

    def _read_scored(self, X: Any, y: Any, sample_weight: Any) -> PairedData:
        return read_scored(X, y, sample_weight, self._fitted_model.schema, type(self).__name__)

    n_features_in_ = fitted(lambda self: self._fitted_model.schema.x.width)
    n_samples_seen_ = fitted(lambda self: self._fitted_model.n_rows)
    n_components_ = fitted(lambda self: self._served.width)
    _n_features_out = fitted(lambda self: self._served.width)
    x_mean_ = fitted(lambda self: self._served.means[0])
    y_mean_ = fitted(lambda self: self._served.means[1])
    feature_names_in_ = fitted(
        lambda self: _present(self._fitted_model.schema.x.names, "X had no column names")
    )
    y_feature_names_in_ = fitted(
        lambda self: _present(self._fitted_model.schema.y.layout.names, "y had no column names")
    )
    classes_ = fitted(
        lambda self: _present(self._fitted_model.schema.y.classes, "y was not read as labels")
    )

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return self._with_classifier_tags(tags)


class StreamingEstimator(TwoViewEstimator[StateT, SolutionT]):
    """A two-view estimator that also learns batch by batch."""

    @abstractmethod
    def _fit_state(self, schema: Schema, data: PairedData) -> StateT:
        """Return the state learned from all of ``data``."""

    @abstractmethod
    def _update_state(self, state: StateT | None, schema: Schema, data: PairedData) -> StateT:
        """Return a new state that includes ``data``. ``state`` is None on a first call."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from paired rows, starting afresh.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The first view. Arrays and memory maps are read in blocks.
        y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
            The second view, or class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. A weight of 2 counts a row twice.

        Returns
        -------
        self : object
            The fitted estimator. After an error it is as it was before the call.
        """
        self._check_parameters()
        schema, data = self._read_first(X, y, sample_weight)
        return self._adopt(schema, data, self._fit_state(schema, data))

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch, of any number of rows.

        A batch that is refused or interrupted leaves the model as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The first view.
        y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
            The second view, or class labels. A stream keeps its first call's reading of y.
        classes : array-like of shape (n_classes,), default=None
            Every label that the stream will hold. Needed in the first call if that batch
            lacks some of them.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights.

        Returns
        -------
        self : object
            The updated estimator.
        """
        self._check_parameters()
        old = self._full_model if self.__sklearn_is_fitted__() else None
        if old is None:
            schema, data = self._read_first(X, y, sample_weight, classes)
        else:
            self._require_unchanged(old)
            old.schema.y.require_same_reading(self.target_type, classes)
            schema, data = old.schema, self._read_later(X, y, sample_weight)
        state = self._update_state(old.state if old else None, schema, data)
        model = Model(schema, (old.n_rows if old else 0) + data.n_given, self._fixed(), state)
        self._model = model
        return self

    def _read_later(self, X: Any, y: Any, sample_weight: Any) -> PairedData:
        return self._read_pair(X, y, sample_weight)

    def _require_unchanged(self, model: Model[StateT]) -> None:
        for name, value in model.fixed:
            if getattr(self, name) != value:
                raise ValueError(
                    f"{name} changed from {value!r} to {getattr(self, name)!r} in mid-stream, and "
                    "the model cannot follow. Set it back, or call fit to start afresh."
                )


def warn_unconverged(max_iter: int) -> None:
    """Warn that ``fit`` ran out of passes."""
    message = f"fit did not converge within max_iter={max_iter} passes. Raise max_iter or tol."
    warn(message, ConvergenceWarning)


def warn_of_fences(fences: Sequence[ClipBounds], schema: Schema) -> None:
    """Name the columns of each view that are clipped, if any are."""
    for name, own, layout in zip("Xy", fences, (schema.x, schema.y.layout), strict=True):
        if len(own.columns):
            first, (low, high) = own.columns[0], own.limits
            label = layout.labels[first] if layout.labels else int(first)
            warn(
                f"{name} has wild cells, far beyond all others in their column, so the model clips "
                f"{len(own.columns)} column(s), in new rows too: {label!r}, for one, to between "
                f"{low[0]:.3g} and {high[0]:.3g}. If they stand for missing values, impute them. "
                "If they are real, take logarithms."
            )


def _present(value: Array | None, reason: str) -> Array:
    if value is None:
        raise AttributeError(f"This attribute is not set, because {reason}.")
    return value
