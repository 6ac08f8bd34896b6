"""What every model provides. A model serves predictions, and is all that a compact copy keeps."""

from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

from .._core.linalg import Array, Matrix
from .alignment import Alignment

_T = TypeVar("_T")
#: Takes a block of one view's rows to one row of results for each.
RowMap = Callable[[Matrix], Array]


class Model(Protocol):
    """The maps from blocks of clean rows to what users ask for."""

    @property
    def width(self) -> int:
        """The number of scores reported."""

    @property
    def means(self) -> tuple[Array, ...]:
        """The column means of X and of any y."""

    def predict(self, rows: Matrix) -> Array:
        """Return the expected y."""

    def decision_function(self, rows: Matrix) -> Array:
        """Return each class's log probability, up to a constant, if y is one-hot."""


class CompactModel(Model, Protocol):
    """A model that can be stored alone, and be aligned to an earlier one."""

    @property
    def alignment(self) -> Alignment | None:
        """What takes its scores into an earlier model's axes."""

    def linear_scores(self, views: Sequence[Matrix]) -> list[Array]:
        """Return each view's reported scores of paired rows, or for codes their linear part."""


class PairedModel(Model, Protocol):
    """A model that gives X and y correlated scores."""

    @property
    def scorers(self) -> Sequence[RowMap]:
        """The maps from X and from y to their reported scores."""

    @property
    def confound_scorer(self) -> RowMap | None:
        """The map from X to what its confounds add to y's scores, if it has any."""

    def canonical_scores(self, views: Sequence[Matrix]) -> list[Array]:
        """Return both views' scores, before any weighting or alignment."""


class Lazy(Generic[_T]):
    """A costly part of a model, which is computed when it is first needed or is stored."""

    def __init__(self, compute: Callable[[], _T]) -> None:
        self._source: Callable[[], _T] | tuple[_T] = compute

    @classmethod
    def of(cls, value: _T) -> "Lazy[_T]":
        """Hold a value that is known."""
        lazy = cls(lambda: value)
        lazy.get()
        return lazy

    def get(self) -> _T:
        """Return the value, and let go of what it was computed from."""
        if not isinstance(source := self._source, tuple):
            source = self._source = (source(),)
        return source[0]
