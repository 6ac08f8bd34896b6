"""The block loop of the estimators that learn by stochastic steps, and the record of its passes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Protocol, Self, TypeVar

from .._core.classes import NewClasses
from .._core.rows import Block, Rows, feed


class Settings(Protocol):
    """A solver's parameters, as a named tuple. The ``seed`` is drawn when a stream begins."""

    @property
    def seed(self) -> int:
        """Seeds every random choice."""

    def _replace(self, *, seed: int) -> Self: ...


SettingsT = TypeVar("SettingsT", bound=Settings)
_StateT = TypeVar("_StateT")
#: Returns the state after one more block, given the state before it, if there is one.
Step = Callable[[_StateT | None, Block], _StateT]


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
    """The limits on the passes of ``fit``, and the objective after each so far."""

    max_iter: int
    tol: float
    report: Callable[[int, float], None]
    history: list[float] = field(default_factory=list)
    bar: Any = None

    def record(self, objective: float) -> None:
        """Note the end of a pass."""
        self.history.append(objective)
        self.bar.update()
        self.report(len(self.history), objective)
