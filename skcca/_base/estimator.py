"""The base of every estimator: reading inputs, solving on demand, and pickling."""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from operator import is_not
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metadata_routing import UNUSED

from .._core.linalg import Array
from .._core.records import stored
from .._core.warn import silence, warn
from .._inputs.arrays import NumericView, PairedData
from .._inputs.containers import read_view
from .._inputs.params import Options, check_float_type
from .._inputs.reading import Schema, read_confounded, read_known, read_known_x, read_scored
from .._storage import codec
from .alignment import CompactOptions, ReferenceScores, earlier_scores
from .attributes import (
    cheap_attributes_table,
    fitted,
    lazy_dir,
    on_snapshot,
    only_if,
    shallow_copy,
    with_own_requests,
)
from .diagnostics import warn_of_new_confounds
from .model import LinearModel
from .readout import task_of, with_readout
from .solution import NotEnoughData, Solution

ProblemT = TypeVar("ProblemT")
StateT = TypeVar("StateT")
#: A solution has ``model(options)`` and ``reconstruct(scores)``. A model has ``width``, ``means``,
#: ``predict`` and ``decision_function``, which take blocks of clean rows.
SolutionT = TypeVar("SolutionT")

NOT_A_CLASSIFIER = (
    'This model was not told to classify. Set target_type="labels", and fit it on one column of '
    "classes."
)
#: Aligned scores are near enough if the earlier ones have a slope on them within these limits.
_AGREEMENT = 0.5, 2.0
#: A compact copy can still follow these parameters.
_FREE_PARAMETERS = {"n_jobs", "verbose"}

_for_classifiers = only_if(
    lambda self: isinstance(self, type) or self._classifies(), NOT_A_CLASSIFIER
)


@stored("model")
@dataclass(frozen=True)
class Learned(Generic[StateT]):
    """One assignment replaces it, so an update is all or nothing, and a reader sees one state.

    ``fixed`` holds the parameters that the state cannot follow, as name-value pairs. A compact copy
    has a ``compact`` model, and no state. Only the pickle of one that ``is_checkpoint``, as
    ``partial_fit`` makes it, may hold rows. ``cache`` keeps the last solution, and is not stored.
    """

    schema: Schema
    n_rows: int
    fixed: tuple[tuple[str, Any], ...]
    state: StateT
    compact: Any = None
    is_checkpoint: bool = True
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def require_state(self) -> None:
        """Refuse a loaded model whose state was its rows, which were left out of the pickle."""
        if self.state is None:
            raise ValueError(
                "This model was stored after fit, so its sparse training rows were left out. It "
                "serves as it did, but cannot learn more, merge or follow set_params. For a pickle "
                "that can, begin with partial_fit in place of fit."
            )


class Unavailable(ValueError, AttributeError):
    """A model lacks what was asked for, whether by a method or as an attribute."""


class Estimator(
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
    #: The estimators whose scores a compact copy can be aligned to, as users call them.
    _aligns_to: ClassVar[str] = ""
    __dir__, _get_fitted_attr_html = lazy_dir, cheap_attributes_table

    n_components: Any
    target_type: str
    _learned: Learned[StateT]

    @abstractmethod
    def _problem(self, schema: Schema) -> ProblemT:
        """Check the parameters, and return them as an immutable record that can be compared."""

    @abstractmethod
    def _solve(self, problem: ProblemT, learned: Learned[StateT]) -> SolutionT:
        """Return the solution, with any warnings about it."""

    def _served(self, solution: Any, options: Options) -> Any:
        """Return the model that serves a solution."""
        return solution.model(options)

    def _current_problem(self, learned: Learned[StateT]) -> ProblemT:
        """Return the problem to solve. It follows ``set_params``, unless the state has its own."""
        return getattr(learned.state, "settings", None) or self._problem(learned.schema)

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

    @_for_classifiers
    @on_snapshot
    def decision_function(self, X: Any) -> Array:
        """Return the evidence for each class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The first view.

        Returns
        -------
        decisions : ndarray of shape (n_samples, n_classes) or (n_samples,)
            Log probabilities, up to a constant a row. For two classes, the log odds of
            ``classes_[1]``.
        """
        decide = self._model.decision_function
        return self._read_x(X).map(lambda rows: _as_odds(decide(rows)))

    @_for_classifiers
    @on_snapshot
    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class.

        They come from linear discriminant analysis of the model's features. ``fit`` calibrates a
        linear model's by a temperature. A stream that no longer holds its rows cannot, and is too
        sure of itself where the features are far from Gaussian, as on text.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The first view.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        decide = self._model.decision_function
        return self._read_x(X).map(lambda rows: special.softmax(decide(rows), axis=1))

    @_for_classifiers
    @on_snapshot
    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of :meth:`predict_proba`, which stays finite where that is 0.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The first view.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        decide, view = self._model.decision_function, self._read_x(X)
        dtype = view.dtype  # in which a probability that rounds to 1 gets the logarithm 0
        return view.map(lambda rows: special.log_softmax(decide(rows).astype(dtype), axis=1))

    @on_snapshot
    def _likeliest_one_hot(self, X: Any) -> Array:
        """Predict the classes of a y that came as one-hot rows, in that form."""
        decisions = self._read_x(X).map(self._model.decision_function, np.float64)
        return 1.0 * (decisions.argmax(axis=1)[:, None] == np.arange(decisions.shape[1]))

    def _classifies(self) -> bool:
        """Tell whether ``target_type`` or ``classes=`` has made this a classifier."""
        if self.__sklearn_is_fitted__():
            return self._schema.y.classifies
        return str(self.target_type) == "labels"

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
        return cast(Any, self._solution).reconstruct

    def _overlap(self, earlier: Any) -> Array | None:
        """Return the covariance of X's scores with an earlier state's, if their axes can rotate."""
        if not isinstance(model := self._model, LinearModel):
            return None
        spreads = cast(Solution, self._solution).spreads(model)[: model.n_in_x]
        return earlier_scores(spreads, model.means[:1], earlier._model.linear_scores)[1]

    # Compact copies.

    @only_if(lambda self: self._aligns_to, "This estimator needs all that it has learned.")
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
        learned: Learned[Any] = self._fitted
        copy = with_own_requests(self)
        if learned.compact and earlier is None and dtype is None:
            return copy
        target = learned.schema.y
        dtype = check_float_type("dtype", float if dtype is None else dtype)
        options = CompactOptions(
            dtype, earlier, target.predicts == "numbers", target.classifies or is_one_hot
        )
        model = cast(Any, self._solution).compact(self._model, options)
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
        try:
            return self._cached_solve(self._trainable)
        except NotEnoughData as error:
            raise NotFittedError(str(error)) from None

    @property
    def _options(self) -> Options:
        """A fitted estimator's options. Each served row needs them, so they are checked once."""
        cache, given = self._fitted.cache, tuple(map(vars(self).get, Options._fields))
        if (known := cache.get("options")) is None or any(map(is_not, given, known[0])):
            known = cache["options"] = given, Options.of(self)
        return cast(Options, known[1])

    @property
    def _model(self) -> Any:
        if (learned := self._fitted).compact:
            return learned.compact
        solution, options, served = self._solution, self._options, learned.cache.get("served")
        if served is None or served[0] is not solution or served[1] is not options:
            served = learned.cache["served"] = solution, options, self._served(solution, options)
        return served[2]

    def _cached_solve(self, learned: Learned[StateT], data: PairedData | None = None) -> SolutionT:
        """Solve, unless that has been done. In ``fit``, the training ``data`` are at hand."""
        problem, solved = self._current_problem(learned), learned.cache.get("solved")
        if solved is None or solved[0] != problem:
            learned.require_state()
            solution: Any = self._solve(problem, learned)
            if isinstance(solution, Solution):
                task = task_of(learned.schema.y, learned.state, data, Options.of(self).half_life)
                solution = with_readout(solution, task)
            solved = learned.cache["solved"] = problem, solution
        return cast(SolutionT, solved[1])

    def _is_solved(self) -> bool:
        if (learned := vars(self).get("_learned")) is None or learned.compact:
            return learned is not None
        try:
            return bool(learned.cache["solved"][0] == self._current_problem(learned))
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
        if Options.of(self).verbose:
            print(f"[{type(self).__name__}] {line}")

    # Reading inputs.

    def _read_first(
        self, X: Any, y: Any, sample_weight: Any, classes: Any = None
    ) -> tuple[Schema, PairedData]:
        target_type, confounds, *_ = Options.of(self)
        return read_confounded(confounds, X, y, sample_weight, target_type, classes)

    def _read_x(self, X: Any) -> NumericView:
        view = read_known_x(X, self._schema, type(self).__name__)
        if self._options.confounds is not None:
            warn_of_new_confounds(view, self._model)
        return view

    def _checked(self, data: PairedData) -> PairedData:
        if self._options.confounds is not None:
            warn_of_new_confounds(data.views[0], self._model)
        return data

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
        # The role never depends on y's values, as scikit-learn asks before it chooses folds.
        if self._classifies():
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
            tags.target_tags.multi_output = False
        elif str(self.target_type) == "continuous":
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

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
            if solution := solution or codec.solved_as_then(self, state):
                learned.cache["solved"] = self._current_problem(learned), solution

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
        return learned, solved[1] if solved and self._is_solved() else None


def _present(value: Array | None, reason: str) -> Array:
    if value is None:
        raise AttributeError(f"This attribute is not set, because {reason}.")
    return value


def _as_odds(decisions: Array) -> Array:
    return decisions[:, 1] - decisions[:, 0] if decisions.shape[1] == 2 else decisions
