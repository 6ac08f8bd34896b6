"""What the exact estimators share: a summary of the rows that grows and merges."""

from abc import abstractmethod
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._core.linalg import Array
from .._core.memory import memory_limit
from .._core.summary import Summary
from .._core.warn import warn
from .._inputs.confounds import confound_positions, read_confounded
from .._inputs.pairs import PairedData
from .._inputs.parameters import (
    check_choice,
    check_count,
    check_float_type,
    check_number,
    check_verbose,
)
from .._inputs.reading import Schema
from .._solvers.exact.choice import SOLVER_NAMES, SolverOptions, dense_bytes, require_dense_room
from .._solvers.exact.solver import RidgeSolution
from .cca import BaseCCA, check_width, warn_if_degenerate
from .estimator import Model, StateT, StreamingEstimator, fitted

RidgeT = TypeVar("RidgeT", bound=RidgeSolution)
ITERATIVE_REMEDY = (
    'Raise max_iter or tol, or use solver="dense". Larger k1 and k2 also make it converge sooner.'
)


def checked(solution: RidgeT) -> RidgeT:
    """Warn about a solution that is degenerate or inexact, and return it."""
    warn_if_degenerate(solution, solution.forced)
    if not solution.converged:
        warn(
            f"The iterative solver did not converge in {solution.n_iter} iterations: it estimates "
            f"a residual of at least {solution.residuals.max():.2g}. {ITERATIVE_REMEDY}",
            ConvergenceWarning,
        )
    for view in solution.unresolved:
        warn(
            f"Some columns of {'Xy'[view]} are so nearly redundant that compute_dtype=float32 may "
            f"lose what tells them apart. Raise k{view + 1}, or use compute_dtype=np.float64."
        )
    return solution


class SolverChoiceMixin:
    """The parameters and attributes of the estimators that can use either exact solver."""

    n_components: int | None
    solver: str
    tol: float
    max_iter: int
    compute_dtype: Any
    verbose: int

    solver_ = fitted(lambda self: self._solution.solver)
    residual_ = fitted(lambda self: self._solution.residuals)
    n_iter_ = fitted(lambda self: self._solution.n_iter)

    def _check_solver(self) -> None:
        check_choice("solver", self.solver, SOLVER_NAMES)
        check_number("tol", self.tol)
        check_count("max_iter", self.max_iter)
        check_float_type("compute_dtype", self.compute_dtype)
        check_verbose(self.verbose)
        self._options().require_count(self.n_components)

    @property
    def _single(self) -> bool:
        return bool(np.dtype(self.compute_dtype) == np.float32)

    def _report(self, line: str) -> None:
        if self.verbose:
            print(f"[{type(self).__name__}] {line}")

    def _options(self) -> SolverOptions:
        return SolverOptions(self.solver, float(self.tol), int(self.max_iter), self._report)

    def _require_solvable(self, data: PairedData) -> None:
        """Refuse, before reading them, rows that are too many for a dense solver alone."""
        size = len(data), self.n_components or 0
        if self._options().dense_only and dense_bytes(data.widths, *size) > memory_limit():
            require_dense_room([view.used_width() for view in data.views], *size)


class ConfoundsMixin(BaseCCA[StateT, RidgeSolution]):
    """The parameter and attributes of the estimators that can regress out confounds."""

    confounds: Any

    y_confound_weights_ = fitted(lambda self: self._y_confound_weights(self._solution))

    @fitted
    def confounds_(self) -> Array:
        """See the class docstring."""
        confounds = self._solution.confounds
        return confounds.columns if confounds else np.zeros(0, int)

    def _read_first(
        self, X: Any, y: Any, sample_weight: Any, classes: Any = None
    ) -> tuple[Schema, PairedData]:
        return read_confounded(self.confounds, X, y, sample_weight, self.target_type, classes)

    def _checked_confounds(self, schema: Schema) -> tuple[int, ...]:
        """Return the confounds' positions, if they leave enough features for the components."""
        positions = confound_positions(self.confounds, schema)
        check_width(self.n_components, schema, len(positions))
        return positions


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
        return data.added_to(self._before_rows(state, data))

    @abstractmethod
    def _before_rows(self, state: Summary, data: PairedData) -> Summary:
        """Refuse rows that could not be solved, and return the state set up to take them in."""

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
        state = old.state.merged(new.state)
        self._model = Model(old.schema, old.n_rows + new.n_rows, old.fixed, state)
        return self

    def _solve_key(self) -> Any:
        self._check_parameters()
        return tuple(repr(getattr(self, name, None)) for name in _SOLVE_PARAMETERS)


_SOLVE_PARAMETERS = (
    "n_components",
    "k1",
    "k2",
    "scale",
    "prior_weight",
    "solver",
    "tol",
    "max_iter",
)


def _require_same_columns(own: Schema, other: Schema, owner: str) -> None:
    own.x.require_same(other.x, "X", owner)
    own.y.layout.require_same(other.y.layout, "y", owner)
    a, b = own.y.classes, other.y.classes
    if (a is None) != (b is None) or not (a is None or b is None or np.array_equal(a, b)):
        raise ValueError(
            f"other has classes {b}, and this model {a}. Give every part the same classes= in "
            "partial_fit, or the same target_type."
        )
