"""The block loop of the estimators that learn by stochastic steps, and the record of its passes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar

from sklearn.exceptions import ConvergenceWarning

from .._core.classes import NewClasses
from .._core.records import stored
from .._core.rows import Block, Rows, feed
from .._core.warn import Report, progress_bar, warn
from .._inputs.params import check_count, check_number, draw_seed

#: A solver's parameters, as a named tuple with a ``seed``, which is drawn when a stream begins.
SettingsT = TypeVar("SettingsT", bound=Any)
_StateT = TypeVar("_StateT")
#: Returns the state after one more block, given the state before it, if there is one.
Step = Callable[[_StateT | None, Block], _StateT]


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
