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
    has a ``compact`` model, and no state. ``cache`` keeps the last solution, and is not stored.
    """

    schema: Schema
    n_rows: int
    fixed: tuple[tuple[str, Any], ...]
    state: StateT
    compact: Model | None = None
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
