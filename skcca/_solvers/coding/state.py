"""The settings of sparse covariance coding, and what it has learned."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from ..._core.centered import Centered
from ..._core.columns import Columns, Tally
from ..._core.linalg import Array, Matrix
from ..._core.records import stored_as
from . import floor
from .model import CodeMoments, Dictionary

#: What one solver alone keeps between steps.
SolverStateT = TypeVar("SolverStateT")
_SolverStateT_co = TypeVar("_SolverStateT_co", covariant=True)


@stored_as("coding settings")
@dataclass(frozen=True)
class CodingSettings:
    """The estimator's parameters, resolved. ``full_noise`` has one entry a view."""

    solver: str
    n_atoms: int
    alpha: float
    transform_alpha: float
    ridges: tuple[float | str, ...]
    positive: bool
    full_noise: tuple[bool, ...]
    scale: bool
    step_size: float
    batch_size: int
    seed: int


@stored_as("coding state")
@dataclass(frozen=True)
class CodingState(Generic[_SolverStateT_co]):
    """What has been learned. There is no dictionary until both views have varied.

    ``use`` is each atom's recent mean squared code, and ``readout`` the moments of codes from
    X alone with y. The first block sets the floors of ``"auto"``, and whether y is one-hot.
    """

    tally: Tally
    columns: tuple[Columns, ...]
    n_steps: int = 0
    dictionary: Dictionary | None = None
    solver_state: _SolverStateT_co | None = None
    use: Array | None = None
    readout: CodeMoments | None = None
    auto_shares: tuple[float, ...] = ()
    labelled: bool = False

    def centre(self, views: Sequence[Matrix]) -> list[Centered]:
        """Centre rows of both views."""
        return [Centered.about([rows], c.mean) for rows, c in zip(views, self.columns, strict=True)]


def priors_of(
    state: CodingState[object], settings: CodingSettings, weight: float
) -> tuple[Array, ...]:
    """Return the diagonal of ``Phi / n`` for each view."""
    parts = zip(state.columns, settings.ridges, state.auto_shares, strict=True)
    return tuple(floor.view_floor(*part, weight, settings.scale) for part in parts)
