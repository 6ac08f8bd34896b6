"""The base of the estimators that learn batch by batch: exactly, or by a step on each block."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._core.records import stored
from .._core.rows import Block, NewClasses, Rows, feed
from .._core.sufficient_stats import SufficientStatistics
from .._core.warn import Report, progress_bar, silence, warn
from .._inputs.arrays import PairedData
from .._inputs.params import Options, check_count, check_number, draw_seed
from .._inputs.reading import Schema, read_known, require_same_confounds
from .attributes import fitted, only_if
from .estimator import Estimator, Learned, ProblemT, SolutionT, StateT

#: A solver's parameters, as a named tuple with a ``seed``, which is drawn when a stream begins.
SettingsT = TypeVar("SettingsT", bound=Any)
_StateT = TypeVar("_StateT")
#: Returns the state after one more block, given the state before it, if there is one.
Step = Callable[[_StateT | None, Block], _StateT]
TWO_VIEW_MODELS = "CanonicalRidge or ProbabilisticCanonicalRidge, or a SparseCCA"


@stored("stream")
@dataclass(frozen=True)
class Stream(Generic[SettingsT, _StateT]):
    """A solver's state, and the rows that wait for a full block.

    ``history`` is the objective after each pass of ``fit``. A ``solution`` that ``fit`` or a pickle
    has left stands until more rows come.
    """

    settings: SettingsT
    state: _StateT | None = None
    pending: Block = ()
    history: tuple[float, ...] = ()
    solution: Any = None

    @classmethod
    def resumed(cls, old: Self | None, settings: SettingsT, random_state: Any) -> Self:
        """Return a stream whose new settings hold from the next rows on, or else an empty one."""
        if old is None:
            return cls(settings._replace(seed=draw_seed(random_state)))
        return replace(old, settings=settings._replace(seed=old.settings.seed))

    def without_rows(self) -> Self:
        """``fit`` leaves no row waiting, so only a solver that keeps a sample has any to drop."""
        return self

    def extended(
        self,
        chunks: Iterable[Rows],
        block_rows: Callable[[_StateT | None], int],
        step: Step[_StateT],
    ) -> Self:
        """Step on every full block, however the rows were cut into chunks."""
        state, pending = feed(self.state, self.pending, chunks, block_rows, step)
        return replace(self, state=state, pending=pending, solution=None)

    def with_classes(
        self, new: NewClasses, widen: Callable[[_StateT, NewClasses], _StateT]
    ) -> Self:
        """Make room in y for new classes, given the function that does so in a state."""
        state = None if self.state is None else widen(self.state, new)
        return replace(self, state=state, pending=new.block(self.pending), solution=None)

    def flushed(self, step: Step[_StateT]) -> _StateT:
        """Return the state after a step on the waiting rows, which the stream does not keep."""
        state = step(self.state, self.pending) if self.pending else self.state
        assert state is not None
        return state


@dataclass
class Passes:
    """The limits on the passes of ``fit``, and the objective after each so far.

    ``line`` is one of progress, given the number of passes and the objective.
    """

    max_iter: int
    tol: float
    report: Report
    line: str = "pass {}: objective {:.6f}"
    history: list[float] = field(default_factory=list)
    bar: Any = None

    def __post_init__(self) -> None:
        self.max_iter, self.tol = (
            check_count("max_iter", self.max_iter),
            check_number("tol", self.tol),
        )

    def run(self, name: str, train: Callable[["Passes"], tuple[Any, bool]]) -> Any:
        """Return the stream that ``train`` gives, which also tells whether it converged."""
        with progress_bar(name, self.max_iter) as self.bar:
            stream, converged = train(self)
        if not converged and self.max_iter > 1:
            warn(
                f"fit did not converge within max_iter={self.max_iter} passes. Raise max_iter "
                "or tol.",
                ConvergenceWarning,
            )
        return replace(stream, history=tuple(self.history))

    def record(self, objective: float) -> None:
        """Note the end of a pass."""
        self.history.append(objective)
        self.bar.update()
        self.report(self.line.format(len(self.history), objective))


class StreamingEstimator(Estimator[ProblemT, StateT, SolutionT]):
    """An estimator with ``partial_fit``.

    By default it is exact: it only accumulates sufficient statistics, and solves when it is read.
    One that takes a step on each block keeps a :class:`Stream`, and replaces these three methods.
    """

    _fixed_parameters: ClassVar[tuple[str, ...]] = ("half_life",)
    #: The estimators that this one can merge, as users call them.
    _merges: ClassVar[str] = ""

    def _fit(self, problem: ProblemT, data: PairedData) -> Any:
        """Return the state learned from all of ``data``."""
        return self._partial_fit(problem, None, data).compacted()

    def _partial_fit(self, problem: ProblemT, state: Any, data: PairedData) -> Any:
        """Return a new state that includes ``data``. ``state`` is None on a first call."""
        options = Options.of(self)
        state = state or SufficientStatistics(data.widths, options.half_life)
        return data.added_to(state, single=options.compute_dtype == np.float32)

    def _with_classes(self, state: Any, new: NewClasses, schema: Schema) -> Any:
        """Return the state with room in y for new classes, which ``schema`` includes."""
        return state.with_classes(new)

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
        Options.of(self)
        schema, data = self._read_first(X, y, sample_weight)
        return self._set_fitted(schema, data, self._fit(self._problem(schema), data))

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
            Labels that the stream may hold, which make the model a classifier. The first call may
            leave them to y. A later call must name any that are new.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights.

        Returns
        -------
        self : object
            The updated estimator.
        """
        Options.of(self)
        if self.__sklearn_is_fitted__():
            old = self._trainable
            self._require_unchanged(old)
            old.schema.y.require_same_reading(self.target_type, classes)
            old = self._with_new_classes(old, classes)
            schema = replace(old.schema, y=old.schema.y.as_told(self.target_type, classes))
            data = self._read_later(X, y, sample_weight, schema)
            state, n_rows = old.state, old.n_rows
        else:
            schema, data = self._read_first(X, y, sample_weight, classes)
            state, n_rows = None, 0
        state = self._partial_fit(self._problem(schema), state, data)
        self._learned = Learned(schema, n_rows + data.n_given, self._fixed(), state)
        return self

    @only_if(lambda self: self._merges, "Only the exact estimators merge.")
    def merge(self, other: Any) -> Self:
        """Take in a model fitted on other rows, as if its rows had followed this one's.

        Parameters
        ----------
        other : estimator
            Fitted on the same columns, with the same ``half_life``. The classes of both are joined.
            The exact two-view estimators merge with each other. A ``MultiviewCCA`` needs one with
            the same views and confounds. It is not changed, and its other parameters do not matter.

        Returns
        -------
        self : object
            Equal to a model fitted on both sets of rows. It may have been unfitted.
        """
        if getattr(other, "_merges", None) != self._merges:
            raise TypeError(f"other must be a fitted {self._merges}; got {type(other).__name__}.")
        Options.of(self)
        new = other._trainable
        new.require_state()
        empty = SufficientStatistics(new.schema.widths, new.state.half_life)
        is_fitted = self.__sklearn_is_fitted__()
        old: Any = self._trainable if is_fitted else Learned(new.schema, 0, self._fixed(), empty)
        self._require_unchanged(old)
        if new.fixed != old.fixed:
            raise ValueError("other has another half_life. Only models that forget alike merge.")
        old, new = (
            self._with_new_classes(old, new.schema.y.classes),
            self._with_new_classes(new, old.schema.y.classes),
        )
        self._require_same_columns(old.schema, new.schema, "other")
        self._problem(old.schema)
        state = old.state.merged(new.state)
        schema = replace(old.schema, y=old.schema.y.as_told(self.target_type))
        is_checkpoint = new.is_checkpoint or (is_fitted and old.is_checkpoint)
        self._learned = Learned(
            schema, old.n_rows + new.n_rows, old.fixed, state, is_checkpoint=is_checkpoint
        )
        return self

    def _read_later(self, X: Any, y: Any, sample_weight: Any, schema: Schema) -> PairedData:
        data = read_known(X, y, sample_weight, schema, type(self).__name__)
        require_same_confounds(Options.of(self).confounds, X, schema)
        return data

    def _with_new_classes(self, learned: Learned[StateT], classes: Any) -> Learned[StateT]:
        """Return what was learned, with room for any of these classes that are new."""
        learned.require_state()
        target, new = learned.schema.y.with_classes(classes)
        if new is None:
            return learned
        schema = replace(learned.schema, y=target)
        return replace(learned, schema=schema, state=self._with_classes(learned.state, new, schema))

    def _require_unchanged(self, learned: Learned[StateT]) -> None:
        for name, value in learned.fixed:
            if getattr(self, name) != value:
                raise ValueError(
                    f"{name} changed from {value!r} to {getattr(self, name)!r} in mid-stream, and "
                    "the model cannot follow. Set it back, or call fit to start afresh."
                )

    @fitted
    def _n_features_out(self) -> int:
        """Naming the scores, as a notebook does, needs no solve of an exact model."""
        is_chosen = self.n_components is None or isinstance(self.n_components, str)
        if not (self._merges and self.__sklearn_is_fitted__()) or self._is_solved() or is_chosen:
            return int(self._model.width)
        self._problem(self._schema)
        return int(self.n_components)

    def _to_store(self, learned: Learned[Any]) -> tuple[Learned[Any], Any]:
        """A stream of steps holds its solution, which a later release's steps might change."""
        if not isinstance(stream := learned.state, Stream):
            return super()._to_store(learned)
        if solved := learned.cache.get("solved"):
            stream = replace(stream, solution=solved[1])
        elif not stream.solution:
            # The cache is left empty, so that the first read still warns.
            with silence(), suppress(ValueError):  # too few rows, or a last block that diverges
                stream = replace(stream, solution=self._cached_solve(replace(learned)))
        return replace(learned, state=stream), None


# The fitted attributes of an estimator that keeps a stream.
OBJECTIVE_HISTORY = fitted(lambda self: np.array(self._trainable.state.history))
N_PASSES = fitted(lambda self: max(len(self._trainable.state.history), 1))
