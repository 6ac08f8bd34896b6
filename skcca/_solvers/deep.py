"""What ``DeepCCA`` has learned, as arrays. Its training needs PyTorch, and is in ``skcca.nn``."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from .._core.linalg import Array
from .._core.moments import Moments
from .._core.records import stored
from .._core.rows import Block
from .._core.running_stats import RunningStats
from .stream import Stream


@stored("deep readout")
@dataclass(frozen=True)
class DeepReadout:
    """The moments of the projected features, and their products with the centred views."""

    moments: Moments
    products: tuple[Array, ...]
    view_means: tuple[Array, ...]


@stored("network settings", is_gauged="clips", without="device")
class NetworkSettings(NamedTuple):
    """What shapes the networks and their training, apart from the user's own modules.

    ``clips`` tells for each view whether its outliers are clipped. Without ``shares_weights``, each
    encoder is copied alone. ``device`` is where the networks run, and is not stored.
    """

    n_components: int
    widths: tuple[int, ...]
    layer_sizes: tuple[int, ...]
    scale: bool
    learning_rate: float
    batch_size: int
    clips: tuple[bool, ...]
    shares_weights: bool = True
    seed: int = 0
    device: Any = "cpu"


@stored("network snapshot")
@dataclass(frozen=True)
class NetworkSnapshot:
    """A state dict and Adam's state, by parameter name, after ``n_steps`` steps."""

    tensors: dict[str, Array]
    adam: dict[str, Array]
    n_steps: int


@stored("deep state")
@dataclass(frozen=True)
class DeepState:
    """The inputs' statistics, the networks, and the ``recent`` rows on which those are read out.

    ``readout`` is set while that of ``fit``, from all the rows, is still current.
    """

    stats: RunningStats
    snapshot: NetworkSnapshot | None = None
    recent: Block = ()
    readout: DeepReadout | None = None


DeepStream = Stream[NetworkSettings, DeepState]
