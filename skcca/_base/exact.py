"""What the exact two-view estimators share: ridges, solvers and confounds."""

from typing import Any, TypeVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._core.linalg import Array
from .._core.memory import memory_limit
from .._core.sufficient_stats import SufficientStatistics
from .._core.warn import warn
from .._inputs.pairs import PairedData
from .._inputs.params import (
    check_choice,
    check_count,
    check_float_type,
    check_number,
    check_verbose,
)
from .._inputs.reading import Schema, confound_positions, read_confounded, require_same_confounds
from .._solvers.ridge.dispatch import SOLVER_NAMES, SolverOptions, dense_bytes, require_dense_room
from .._solvers.ridge.solution import RidgeSolution
from .cca import BaseCCA, check_width, warn_if_degenerate
from .estimator import StateT
from .reads import fitted
from .summarised import SummarisedEstimator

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

    y_confound_weights_ = fitted(lambda self: self._y_confound_weights())

    @fitted
    def confounds_(self) -> Array:
        """See the class docstring."""
        confounds = self._served.confounds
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


class ExactStreamingCCA(BaseCCA[SufficientStatistics, RidgeT], SummarisedEstimator[RidgeT]):
    """Base of the two-view estimators that solve from a summary."""

    _merges = "CanonicalRidge or ProbabilisticCanonicalRidge, or a SparseCCA"

    k1_ = fitted(lambda self: self._solution.ridges[0])
    k2_ = fitted(lambda self: self._solution.ridges[1])
    singular_values_ = fitted(lambda self: self._solution.singular_values)

    def _check_schema(self, schema: Schema) -> None:
        check_width(self.n_components, schema)

    def _solve_key(self) -> Any:
        return repr([getattr(self, name, None) for name in _SOLVE_PARAMETERS])


class StreamingRidge(ConfoundsMixin[SufficientStatistics], ExactStreamingCCA[RidgeSolution]):
    """Base of those among them that have a ridge for each view, and confounds."""

    k1: float | str
    k2: float | str

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("k1", self.k1, finite=False, also=("auto",))
        check_number("k2", self.k2, finite=False, also=("auto",))

    def _read_later(self, X: Any, y: Any, sample_weight: Any) -> PairedData:
        data = super()._read_later(X, y, sample_weight)
        require_same_confounds(self.confounds, X, self._model.schema)
        return data

    def _update_state(
        self, state: SufficientStatistics | None, schema: Schema, data: PairedData
    ) -> SufficientStatistics:
        self._checked_confounds(schema)
        return super()._update_state(state, schema, data)

    def _solve_key(self) -> Any:
        """An array's own repr leaves out its middle."""
        given = self.confounds
        listed = None if given is None else repr(np.asarray(given, dtype=object).tolist())
        return super()._solve_key(), listed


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
