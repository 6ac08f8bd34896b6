"""What ``DeepCCA`` has learned, as arrays. Its training needs PyTorch, and is in ``skcca.nn``."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._core.column_stats import ColumnStats, SampleCount, update_columns
from .._core.linalg import Array, inverse_root
from .._core.moments import Moments
from .._core.outliers import ClipBounds
from .._core.records import stored_as
from .._core.rows import Block, Rows
from .._core.running_stats import RobustScale, gauged


@stored_as("deep inputs")
@dataclass(frozen=True)
class InputStatistics:
    """Running statistics of both views. A view without a gauge keeps its units and wild cells."""

    tally: SampleCount
    columns: tuple[ColumnStats, ...]
    gauges: tuple[RobustScale | None, ...] = (None, None)

    @classmethod
    def first(cls, rows: Rows, is_gauged: Sequence[bool]) -> "InputStatistics":
        """Take in the first rows."""
        gauges = tuple(RobustScale() if own else None for own in is_gauged)
        return cls(SampleCount(), (), gauges).after(rows)

    def after(self, rows: Rows) -> "InputStatistics":
        """Take in more rows."""
        new = SampleCount.of(rows.weights)
        tally, columns, gauges = self.tally + new, [], []
        for old, gauge, view in zip(
            self.columns or (None, None), self.gauges, rows.views, strict=True
        ):
            if gauge is None:
                share = new.weight / tally.weight
                own = update_columns(old, [view], rows.weights / new.weight, share)[0]
            else:
                gauge, own, _, _ = gauged(gauge, old, self.tally, [view], rows.weights)
            columns.append(own)
            gauges.append(gauge)
        return InputStatistics(tally, tuple(columns), tuple(gauges))

    @property
    def fences(self) -> list[ClipBounds]:
        """Each view's fences."""
        return [gauge.fences if gauge else ClipBounds() for gauge in self.gauges]

    def standardised(self, side: int, values: Array, by_column: bool) -> Array:
        """Clip and centre rows, and give them a variance of 1: ``by_column``, or on average."""
        columns, gauge = self.columns[side], self.gauges[side]
        squared_units = columns.variance
        if not by_column:
            shared = columns.variance.mean() * (columns.variance > 0)
            squared_units = gauge.squared_units(columns.variance) if gauge else shared
        return (self.fences[side].clip(values) - columns.mean) * inverse_root(squared_units)


@stored_as("deep readout")
@dataclass(frozen=True)
class DeepReadout:
    """The moments of the projected features, and their products with the centred views."""

    moments: Moments
    products: tuple[Array, ...]
    view_means: tuple[Array, ...]


@stored_as("network settings")
@dataclass(frozen=True)
class NetworkSettings:
    """What shapes the networks and their training, apart from the user's own modules.

    ``is_gauged`` tells for each view whether it is freed of its units and wild cells. In models
    of format version 1, neither is. Those that ``follow_version_1`` also copy each encoder
    alone, and let the signs of their directions flip.
    """

    n_components: int
    widths: tuple[int, int]
    layer_sizes: tuple[int, ...]
    scale: bool
    learning_rate: float
    batch_size: int
    seed: int
    is_gauged: tuple[bool, ...] = (False, False)
    follow_version_1: bool = True


@stored_as("network snapshot")
@dataclass(frozen=True)
class NetworkSnapshot:
    """A state dict and Adam's state, by parameter name, after ``n_steps`` steps."""

    tensors: dict[str, Array]
    adam: dict[str, Array]
    n_steps: int


@stored_as("deep stream")
@dataclass(frozen=True)
class DeepStream:
    """All that DeepCCA has learned. ``readout`` is set while ``fit``'s is still current."""

    settings: NetworkSettings
    inputs: InputStatistics | None = None
    snapshot: NetworkSnapshot | None = None
    pending: Block = ()
    recent: Block = ()
    readout: DeepReadout | None = None
    history: tuple[float, ...] = ()
