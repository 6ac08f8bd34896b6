"""What a solver of sparse covariance coding provides."""

from typing import Protocol

from ..._core.linalg import Array
from .lasso import Lasso
from .model import CodedBlock, CodedRows, Dictionary
from .state import CodingSettings, CodingState, SolverStateT


class CodingSolver(Protocol[SolverStateT]):
    """A rule for coding a block, and for moving the atoms and noises to fit those codes.

    A solver holds no data. What it alone needs between steps is the state's ``solver_state``.
    ``squares`` and ``priors`` are as in :class:`CodedBlock`.
    """

    def start(
        self, squares: tuple[Array, ...], priors: tuple[Array, ...]
    ) -> tuple[list[Array], SolverStateT | None]:
        """Return the first noises, and the first solver state if it needs one."""

    def code(self, problem: Lasso, targets: Array) -> Array:
        """Return training codes, which need little precision."""

    def update(
        self,
        state: CodingState[SolverStateT],
        rows: CodedRows,
        block: CodedBlock,
        settings: CodingSettings,
    ) -> tuple[list[Array], list[Array], SolverStateT]:
        """Return new atoms, of any length, with the new noises and solver state."""

    def rescale(self, solver_state: SolverStateT, factors: Array) -> SolverStateT:
        """Follow a change in the codes' units. A factor of 0 forgets an atom."""

    def extra_cost(self, dictionary: Dictionary, priors: tuple[Array, ...]) -> float:
        """Return the prior's cost beyond ``0.5 tr(inv(Psi) Phi / n)``."""
