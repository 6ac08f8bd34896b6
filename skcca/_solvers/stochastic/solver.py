"""What a stochastic CCA solver provides."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from ..._core.reread_scatter import RowSource
from ..solution import Solution
from .pairs import Pairs
from .stream import Statistics, StochasticBatch, StochasticSettings

#: What one solver alone keeps between steps.
IteratesT = TypeVar("IteratesT")


@dataclass(frozen=True)
class LaterPasses:
    """The rows that ``fit`` may read again, and how often.

    ``shuffled`` gives them in an order to train on. ``record`` is told each pass's objective.
    """

    rows: RowSource
    shuffled: Callable[[], RowSource]
    count: int
    tol: float
    record: Callable[[float], None]


@dataclass(frozen=True)
class Refined(Generic[IteratesT]):
    """A solution that is measured on all the rows, and the iterates to stream on from."""

    solution: Solution
    iterates: IteratesT
    converged: bool


class StochasticSolver(Protocol[IteratesT]):
    """A rule for learning canonical weights block by block. It holds no data."""

    def automatic_batch_size(self, width: int, dense_width: int, half_life: float | None) -> int:
        """Return the ``"auto"`` batch size for this many columns, and dense ones among them."""

    def working_bytes(self, width: int, n_used: int, settings: StochasticSettings) -> float:
        """Return the memory that a step takes for a view, of which ``n_used`` columns vary."""

    def block_rows(self, n_seen: int, widths: tuple[int, ...], settings: StochasticSettings) -> int:
        """Return the next block's size."""

    def start(self, batch: StochasticBatch, settings: StochasticSettings) -> IteratesT:
        """Return the iterates for a first block."""

    def step(
        self,
        old: IteratesT,
        seen: Statistics,
        batch: StochasticBatch,
        drift: float,
        settings: StochasticSettings,
    ) -> IteratesT:
        """Take in a block, after the rows ``seen``. ``drift`` is the :class:`Audit`'s."""

    def pairs(self, old: IteratesT, seen: Statistics, settings: StochasticSettings) -> Pairs:
        """Return the leading pairs."""

    def refined(
        self, old: IteratesT, seen: Statistics, passes: LaterPasses, settings: StochasticSettings
    ) -> Refined[IteratesT]:
        """Improve on one pass, by at least one more over the same rows."""
