"""The root of the tree of immutable records that holds all that an estimator has learned."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from .._inputs.reading import Schema
from .._models.protocol import Model

StateT = TypeVar("StateT")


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
    compact: Model | None = None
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
