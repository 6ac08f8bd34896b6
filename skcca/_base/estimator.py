"""The base of every estimator: reading inputs, solving on demand, and pickling."""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED

from .._core.linalg import Array
from .._core.warn import silence, warn
from .._inputs.arrays import NumericView
from .._inputs.containers import read_view
from .._inputs.pairs import PairedData
from .._inputs.reading import Schema, read_confounded, read_known, read_known_x, read_scored
from .._models.protocol import Model
from .._solvers.solution import NotEnoughData
from .._storage import codec
from .._storage.learned import Learned
from .attributes import LazyAttributes, fitted, on_snapshot, shallow_copy, with_own_requests
from .classifier import NOT_A_CLASSIFIER, ClassifierMixin
from .diagnostics import warn_of_new_confounds


class Solvable(Protocol):
    """What every estimator's solution provides."""

    def model(self) -> Model:
        """Return the part that serves."""

    def reconstruct(self, scores: Array) -> Array:
        """Map a block of scores back to X's space."""


ProblemT = TypeVar("ProblemT")
StateT = TypeVar("StateT")
SolutionT = TypeVar("SolutionT", bound=Solvable)


class Solved(NamedTuple, Generic[SolutionT]):
    """The entry of the cache: a problem, its solution, and that solution's model."""

    problem: object
    solution: SolutionT
    model: Model


class Unavailable(ValueError, AttributeError):
    """A model lacks what was asked for, whether by a method or as an attribute."""


class Estimator(
    ClassifierMixin,
    LazyAttributes,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    BaseEstimator,
    Generic[ProblemT, StateT, SolutionT],
    metaclass=ABCMeta,
):
    """Base of the estimators whose first view is ``X`` and whose second is ``y``.

    The parameters give a problem, and the rows give a state. Those two give a solution, which
    has the fitted attributes, and a model, which serves.
    """

    __metadata_request__inverse_transform: ClassVar = {"Z": UNUSED}
    #: Parameters that cannot change once a stream has begun.
    _fixed_parameters: ClassVar[tuple[str, ...]] = ()

    n_components: Any
    _learned: Learned[StateT]

    @abstractmethod
    def _problem(self, schema: Schema) -> ProblemT:
        """Check the parameters, and return them as an immutable record that can be compared."""

    @abstractmethod
    def _solve(self, problem: ProblemT, learned: Learned[StateT]) -> SolutionT:
        """Return the solution, with any warnings about it."""

    def _with_readout(
        self, solution: SolutionT, learned: Learned[StateT], data: PairedData | None
    ) -> SolutionT:
        """Complete a solution. In ``fit``, its training ``data`` are at hand."""
        return solution

    def _current_problem(self, learned: Learned[StateT]) -> ProblemT:
        """Return the problem to solve when the estimator is read. It follows ``set_params``."""
        return self._problem(learned.schema)

    @on_snapshot
    def predict(self, X: Any) -> Array:
        """Return the expected second view, or if told to classify the likeliest class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The first view.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            In the units and shape of the y that was fitted. Classes are always 1-D.

        Raises
        ------
        ValueError
            If y was text or categories, and ``target_type`` was not ``"labels"``.
        """
        target, model, view = self._schema.y, self._model, self._read_x(X)
        if target.classes is not None and target.classifies:
            decide = model.decision_function
            return view.map(lambda rows: target.decode(decide(rows)), target.classes.dtype)
        self._require_numbers()
        if target.classes is not None:
            warn(
                "predict returns numbers, although y looks like class codes. Set "
                'target_type="labels" to predict classes, or "continuous" if y is an amount.'
            )
        return view.map(lambda rows: target.as_numbers(model.predict(rows)))

    def _require_numbers(self) -> None:
        """Refuse to regress a y that has no numbers, or whose classes are wanted after all."""
        if self._schema.y.predicts == "nothing" or self.target_type == "labels":
            raise Unavailable(NOT_A_CLASSIFIER)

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
        reconstruct, width, view = self._reconstruction(), self._model.width, read_view(Z, "Z")
        if view.layout.width != width:
            raise ValueError(
                f"Z has {view.layout.width} columns, but the model has {width} components. Pass "
                "the output of transform."
            )
        return view.map(reconstruct)

    def _reconstruction(self) -> Callable[[Array], Array]:
        return self._solution.reconstruct

    def _overlap(self, earlier: Any) -> Array | None:
        """Return the covariance of X's scores with an earlier state's, if their axes can rotate."""
        return None

    # What has been learned, and its solution.

    @property
    def _fitted(self) -> Learned[StateT]:
        if "_learned" not in vars(self):
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )
        return self._learned

    @property
    def _schema(self) -> Schema:
        return self._fitted.schema

    @property
    def _trainable(self) -> Learned[StateT]:
        """What has been learned, unless this is a compact copy."""
        if (learned := self._fitted).compact:
            raise Unavailable(
                f"This {type(self).__name__} is a compact copy, which keeps only what transform, "
                "predict and score need. It has no statistics of the training rows, so it cannot "
                "learn more or describe them. Use the model that it was made from."
            )
        return learned

    @property
    def _solution(self) -> SolutionT:
        return self._solved(self._trainable).solution

    @property
    def _model(self) -> Model:
        learned = self._fitted
        return learned.compact or self._solved(learned).model

    def _solved(self, learned: Learned[StateT]) -> Solved[SolutionT]:
        try:
            return self._cached_solve(learned)
        except NotEnoughData as error:
            raise NotFittedError(str(error)) from None

    def _cached_solve(
        self, learned: Learned[StateT], data: PairedData | None = None
    ) -> Solved[SolutionT]:
        problem, solved = self._current_problem(learned), learned.cache.get("solved")
        if solved is None or solved.problem != problem:
            learned.require_state()
            solution = self._with_readout(self._solve(problem, learned), learned, data)
            solved = learned.cache["solved"] = Solved(problem, solution, solution.model())
        return solved

    def _is_solved(self) -> bool:
        if (learned := vars(self).get("_learned")) is None or learned.compact:
            return learned is not None
        try:
            return bool(learned.cache["solved"].problem == self._current_problem(learned))
        except (KeyError, ValueError):  # never solved, or the parameters are no longer valid
            return False

    def _set_fitted(self, schema: Schema, data: PairedData, state: StateT) -> Self:
        """Replace what was learned, but only if the new state can be solved."""
        learned = Learned(schema, data.n_given, self._fixed(), state, is_checkpoint=False)
        self._cached_solve(learned, data)
        self._learned = learned
        return self

    def _fixed(self) -> tuple[tuple[str, Any], ...]:
        return tuple((name, getattr(self, name)) for name in self._fixed_parameters)

    def _snapshot(self) -> Self:
        return shallow_copy(self)

    def _report(self, line: str) -> None:
        if vars(self).get("verbose"):
            print(f"[{type(self).__name__}] {line}")

    # Reading inputs.

    def _read_first(
        self, X: Any, y: Any, sample_weight: Any, classes: Any = None
    ) -> tuple[Schema, PairedData]:
        confounds = vars(self).get("confounds")
        return read_confounded(confounds, X, y, sample_weight, self.target_type, classes)

    def _read_x(self, X: Any) -> NumericView:
        view = read_known_x(X, self._schema, type(self).__name__)
        if vars(self).get("confounds") is not None:
            warn_of_new_confounds(view, self._constant_confounds(), self._model.means[0])
        return view

    def _checked(self, data: PairedData) -> PairedData:
        if vars(self).get("confounds") is not None:
            warn_of_new_confounds(data.views[0], self._constant_confounds(), self._model.means[0])
        return data

    def _constant_confounds(self) -> Array:
        """Return the positions of the confounds whose effects training could not learn."""
        return np.zeros(0, int)

    def _read_pair(self, X: Any, y: Any, sample_weight: Any = None) -> PairedData:
        return self._checked(read_known(X, y, sample_weight, self._schema, type(self).__name__))

    def _read_scored(self, X: Any, y: Any, sample_weight: Any) -> PairedData:
        return self._checked(read_scored(X, y, sample_weight, self._schema, type(self).__name__))

    def _require_same_columns(self, schema: Schema, other: Schema, whose: str) -> None:
        """Refuse another model that reads other columns or classes."""
        schema.x.require_same(other.x, "X", type(self).__name__)
        schema.y.require_same(other.y, whose, type(self).__name__)

    # scikit-learn's and pickle's protocols.

    n_features_in_ = fitted(lambda self: self._schema.x.width)
    n_samples_seen_ = fitted(lambda self: self._fitted.n_rows)
    n_components_ = fitted(lambda self: self._model.width)
    _n_features_out = fitted(lambda self: self._model.width)
    x_mean_ = fitted(lambda self: self._model.means[0])
    y_mean_ = fitted(lambda self: self._model.means[1])
    feature_names_in_ = fitted(lambda self: _present(self._schema.x.names, "X had no column names"))
    y_feature_names_in_ = fitted(
        lambda self: _present(self._schema.y.layout.names, "y had no column names")
    )
    classes_ = fitted(lambda self: _present(self._schema.y.classes, "y was not one-hot coded"))

    def __sklearn_is_fitted__(self) -> bool:
        return "_learned" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return self._with_role(tags)

    def __getstate__(self) -> dict[str, Any]:
        return self._snapshot()._stored(keeps_rows=False)

    def __copy__(self) -> Self:
        return shallow_copy(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copy = memo[id(self)] = object.__new__(type(self))
        copy.__setstate__(deepcopy(self._snapshot()._stored(keeps_rows=True), memo))
        return copy

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes, learned, solution = codec.load(type(self), state)
        self.__dict__.update(attributes)
        if learned:
            self._learned = learned
            if solution := codec.stored_solution(self, state, solution):
                problem = self._current_problem(learned)
                learned.cache["solved"] = Solved(problem, solution, solution.model())

    def _stored(self, keeps_rows: bool) -> dict[str, Any]:
        """Return a snapshot's stored form. Only a checkpoint has training rows, unless asked."""
        attributes = dict(vars(with_own_requests(self)))
        if (learned := attributes.pop("_learned", None)) is None:
            return codec.dump(attributes, None, None)
        if keeps_rows or learned.is_checkpoint or learned.compact:
            return codec.dump(attributes, *self._to_store(learned))
        with silence(), suppress(ValueError):  # parameters that are wrong have no solution
            self._cached_solve(learned)
        learned, solution = self._to_store(learned)
        state, solution = self._without_rows(learned.state, solution)
        return codec.dump(attributes, replace(learned, state=state), solution)

    def _without_rows(self, state: Any, solution: Any) -> tuple[Any, SolutionT | None]:
        """Return what can be stored of a state and its solution, without giving away a row."""
        return state and state.without_rows(), solution

    def _to_store(self, learned: Learned[StateT]) -> tuple[Learned[StateT], SolutionT | None]:
        """Return what was learned and any solution, which no later solver can then change."""
        solved = learned.cache.get("solved")
        return learned, solved.solution if solved and self._is_solved() else None


def _present(value: Array | None, reason: str) -> Array:
    if value is None:
        raise AttributeError(f"This attribute is not set, because {reason}.")
    return value
