"""The bases of the estimators that learn batch by batch: exactly, or by stochastic steps."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._core.classes import NewClasses
from .._core.sufficient_stats import SufficientStatistics
from .._core.warn import progress_bar, silence, warn
from .._inputs.pairs import PairedData
from .._inputs.params import check_common, check_count, check_number, draw_seed
from .._inputs.reading import Schema, read_known, require_same_confounds
from .._solvers.stream import Passes, SettingsT, Stream
from .._storage.learned import Learned
from .attributes import fitted
from .estimator import Estimator, ProblemT, SolutionT, StateT


class StreamingEstimator(Estimator[ProblemT, StateT, SolutionT]):
    """An estimator with ``partial_fit``."""

    @abstractmethod
    def _fit(self, problem: ProblemT, data: PairedData) -> StateT:
        """Return the state learned from all of ``data``."""

    @abstractmethod
    def _partial_fit(self, problem: ProblemT, state: StateT | None, data: PairedData) -> StateT:
        """Return a new state that includes ``data``. ``state`` is None on a first call."""

    @abstractmethod
    def _with_classes(self, state: StateT, new: NewClasses, schema: Schema) -> StateT:
        """Return the state with room in y for new classes, which ``schema`` includes."""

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
        check_common(vars(self))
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
        check_common(vars(self))
        if self.__sklearn_is_fitted__():
            old = self._trainable
            self._require_unchanged(old)
            old.schema.y.require_same_reading(self.target_type, classes)
            old = self._knowing(old, classes)
            schema = replace(old.schema, y=old.schema.y.as_told(self.target_type, classes))
            data = self._read_later(X, y, sample_weight, schema)
            state, n_rows = old.state, old.n_rows
        else:
            schema, data = self._read_first(X, y, sample_weight, classes)
            state, n_rows = None, 0
        state = self._partial_fit(self._problem(schema), state, data)
        self._learned = Learned(schema, n_rows + data.n_given, self._fixed(), state)
        return self

    def _read_later(self, X: Any, y: Any, sample_weight: Any, schema: Schema) -> PairedData:
        data = read_known(X, y, sample_weight, schema, type(self).__name__)
        require_same_confounds(vars(self).get("confounds"), X, schema)
        return data

    def _knowing(self, learned: Learned[StateT], classes: Any) -> Learned[StateT]:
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


class ExactEstimator(StreamingEstimator[ProblemT, SufficientStatistics, SolutionT]):
    """An estimator that only accumulates sufficient statistics, and solves when it is read."""

    _fixed_parameters = ("half_life",)
    #: The estimators that this one can merge, as users call them.
    _merges: ClassVar[str] = "CanonicalRidge or ProbabilisticCanonicalRidge, or a SparseCCA"
    half_life: float | None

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
        check_common(vars(self))
        new = other._trainable
        new.require_state()
        empty = SufficientStatistics(new.schema.widths, new.state.half_life)
        is_fitted = self.__sklearn_is_fitted__()
        old = self._trainable if is_fitted else Learned(new.schema, 0, self._fixed(), empty)
        self._require_unchanged(old)
        if new.fixed != old.fixed:
            raise ValueError("other has another half_life. Only models that forget alike merge.")
        old, new = (
            self._knowing(old, new.schema.y.classes),
            self._knowing(new, old.schema.y.classes),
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

    def _fit(self, problem: ProblemT, data: PairedData) -> SufficientStatistics:
        return self._partial_fit(problem, None, data).compacted()

    def _partial_fit(
        self, problem: ProblemT, state: SufficientStatistics | None, data: PairedData
    ) -> SufficientStatistics:
        state = state or SufficientStatistics(data.widths, self.half_life and float(self.half_life))
        return data.added_to(state, single=np.dtype(vars(self).get("compute_dtype")) == np.float32)

    def _with_classes(
        self, state: SufficientStatistics, new: NewClasses, schema: Schema
    ) -> SufficientStatistics:
        return state.with_classes(new)

    @fitted
    def _n_features_out(self) -> int:
        """Naming the scores, as a notebook does, needs no solve."""
        is_chosen = self.n_components is None or isinstance(self.n_components, str)
        if not self.__sklearn_is_fitted__() or self._is_solved() or is_chosen:
            return self._model.width
        self._problem(self._schema)
        return int(self.n_components)


class OnlineEstimator(StreamingEstimator[SettingsT, Stream[SettingsT, StateT], SolutionT]):
    """An estimator that takes a step on each block of rows, and whose ``fit`` makes passes.

    Its problem is the solver's settings. New ones hold from the next rows on.
    """

    #: A line of progress, given the number of passes and the objective.
    _progress: ClassVar[str] = "pass {}: objective {:.6f}"
    max_iter: Any
    tol: float
    random_state: Any

    objective_history_ = fitted(lambda self: np.array(self._trainable.state.history))
    n_iter_ = fitted(lambda self: max(len(self._trainable.state.history), 1))

    @abstractmethod
    def _fit_passes(
        self, settings: SettingsT, data: PairedData, passes: Passes
    ) -> tuple[Stream[SettingsT, StateT], bool]:
        """Train on rows that can be read again; return the stream, and whether it converged."""

    def _fit(self, problem: SettingsT, data: PairedData) -> Stream[SettingsT, StateT]:
        passes, settings = self._passes(), self._resumed(None, problem).settings
        with progress_bar(type(self).__name__, passes.max_iter) as passes.bar:
            stream, converged = self._fit_passes(settings, data, passes)
        if not converged and passes.max_iter > 1:
            warn(
                f"fit did not converge within max_iter={passes.max_iter} passes. Raise max_iter or "
                "tol.",
                ConvergenceWarning,
            )
        return replace(stream, history=tuple(passes.history))

    def _most_passes(self) -> int:
        return int(check_count("max_iter", self.max_iter))

    def _passes(self) -> Passes:
        return Passes(
            self._most_passes(),
            check_number("tol", self.tol),
            lambda *progress: self._report(self._progress.format(*progress)),
        )

    def _resumed(
        self, stream: Stream[SettingsT, StateT] | None, settings: SettingsT
    ) -> Stream[SettingsT, StateT]:
        """Return a stream with new settings and its first seed, or an empty one."""
        self._passes()  # partial_fit checks every argument too
        if stream is None:
            return Stream(settings._replace(seed=draw_seed(self.random_state)))
        return replace(stream, settings=settings._replace(seed=stream.settings.seed))

    def _current_problem(self, learned: Learned[Stream[SettingsT, StateT]]) -> SettingsT:
        return learned.state.settings

    def _to_store(
        self, learned: Learned[Stream[SettingsT, StateT]]
    ) -> tuple[Learned[Stream[SettingsT, StateT]], None]:
        """Store the solution in the stream, so that a later release's steps cannot change it."""
        solved = learned.cache.get("solved")
        if learned.compact or (learned.state.solution and not solved):
            return learned, None
        try:
            with silence():  # the cache is left empty, so that the first read still warns
                solved = solved or self._cached_solve(replace(learned))
        except ValueError:  # too few rows, or a last block that diverges
            return learned, None
        return replace(learned, state=replace(learned.state, solution=solved.solution)), None

    def _without_rows(self, state: Any, solution: Any) -> tuple[Any, SolutionT | None]:
        """``fit`` leaves no row waiting, so only a solver that keeps a sample has any."""
        return state, solution
