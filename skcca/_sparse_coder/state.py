"""The settings of sparse covariance coding, and what it has learned and kept.

The coder's averages forget, and its atoms follow the latest rows. So it keeps a replay buffer, or a
sorted stream would end as a model of its last rows. A numeric y counts as one class there.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from .._core.centered import Centered
from .._core.column_stats import SampleCount, mean_squared_gap
from .._core.linalg import EPS, Array, Matrix, ranks_within, reciprocal
from .._core.records import stored
from .._core.rows import Rows, joined
from .._core.running_stats import RunningStats
from .dictionary import CodedBlock, CodedRows, CodeMoments, Dictionary
from .lasso import Lasso
from .linear import HeldOutScores, LinearMoments
from .noise import Covariance, Form, Noise, floor_units, variance_floor, view_floor

#: The sample has this many rows, or the second number for each class, within this many bytes.
_ROWS, _CLASS_ROWS, _BYTES = 1024, 32, 2**26
#: A block is imbalanced if it lacks this share of the stream's mix of classes, and its shortfall
#: is this many times what chance gives.
_LACKING, _BEYOND_CHANCE = 0.02, 3.0
#: Without classes, it is so if its means are this many standard errors from the stream's.
_MOST_Z = 4.0
#: Between wider views, as of text, numbers are predicted from the codes alone.
_MOST_SLOPES = 2**22
#: Under a ridge of fewer total variances, the noise of wide X absorbs a strong signal.
#: ``doc/benchmarks/sparse_coding.rst`` has the sweep.
_WIDE_RIDGE = 3.0
#: What one solver alone keeps between steps.
SolverStateT = TypeVar("SolverStateT")
_SolverStateT_co = TypeVar("_SolverStateT_co", covariant=True)


def labels_of(y: Matrix) -> Array | None:
    """Return each row's class if y is one-hot, however it came to be."""
    one_hot = (y.sum(axis=1) == 1).all() and ((y != 0).sum(axis=1) == 1).all()
    return y.argmax(axis=1) if one_hot else None


@stored("class sample")
@dataclass(frozen=True)
class ReplayBuffer:
    """The rows of each class with the lowest random ``keys``, which are lower for heavy rows."""

    rows: Rows
    labels: Array
    keys: Array

    @classmethod
    def after(
        cls, old: "ReplayBuffer | None", rows: Rows, labels: Array | None, rng: np.random.Generator
    ) -> "ReplayBuffer":
        """Take in more rows, by Efraimidis and Spirakis' weighted reservoir sampling."""
        n_classes = 1 if labels is None else rows.views[1].shape[1]
        labels = np.zeros(len(rows), int) if labels is None else labels
        affordable = _BYTES * len(rows) // rows.n_bytes
        quota = max(min(max(_ROWS, _CLASS_ROWS * n_classes), affordable) // n_classes, 2)
        keys = np.log(rng.exponential(size=len(rows))) - np.log(rows.weights)
        if old is not None:
            keys, labels = np.append(old.keys, keys), np.append(old.labels, labels)
        kept, n_old = np.flatnonzero(ranks_within(labels, keys) < quota), len(keys) - len(rows)
        if old is not None and kept[-1] < n_old:
            return old
        pieces = [] if old is None else [old.rows[kept[kept < n_old]]]
        return cls(joined([*pieces, rows[kept[kept >= n_old] - n_old]]), labels[kept], keys[kept])

    def balancing(self, rows: Rows, labels: Array | None, seen: RunningStats) -> Rows | None:
        """Return a block with buffered rows, so that it stands for all that have been ``seen``.

        The total weight stays the same. A block that is like the others gives None.
        """
        samples, shares = SampleCount.of(rows.weights), seen.columns[1].mean
        if labels is None:
            share, views = samples.weight / seen.samples.weight, seen.centre(rows.views)
            gaps = [view.tdot(rows.weights[:, None])[:, 0] / samples.weight for view in views]
            if max(map(mean_squared_gap, gaps, seen.columns)) * samples.effective_rows < _MOST_Z**2:
                return None
            past = self.standing_for(np.full(self.labels.max() + 1, (1 - share) * samples.weight))
            return joined([Rows(rows.views, share * rows.weights), past])
        present = np.bincount(labels, rows.weights, len(shares)) / samples.weight
        held = np.bincount(self.labels, minlength=len(shares))
        shares = np.maximum(shares, 0.0) * ((held > 0) | (present > 0))
        lacking = np.maximum(shares - present, 0.0).sum()
        chance = np.minimum(np.sqrt(shares / (2 * np.pi * samples.effective_rows)), shares).sum()
        if lacking < max(_LACKING, _BEYOND_CHANCE * chance):
            return None
        # Within a class, the block's rows and the sample's count alike.
        counts = np.bincount(labels, minlength=len(shares))
        each = samples.weight * shares / shares.sum() * reciprocal(held + counts)
        fresh = Rows(rows.views, _totalling(each * counts, rows.weights, labels))
        return joined([fresh, self.standing_for(each * held)])

    def standing_for(self, totals: Array) -> Rows:
        """Return the rows, weighted to stand for classes of these total weights.

        A row that is lighter than its class's threshold for entry stands for that much.
        """
        highest = np.full(len(totals), -np.inf)
        np.maximum.at(highest, self.labels, self.keys)
        weights = np.maximum(self.rows.weights, np.exp(-highest[self.labels]))
        return Rows(self.rows.views, _totalling(totals, weights, self.labels))


def _totalling(totals: Array, weights: Array, labels: Array) -> Array:
    """Scale the weights of each class to its total, which is kept positive."""
    totals = np.maximum(totals, EPS * totals.max())
    return weights / np.bincount(labels, weights)[labels] * totals[labels]


@stored("coding settings")
class CodingSettings(NamedTuple):
    """The estimator's parameters, resolved. ``noise`` has one entry a view.

    ``n_atoms`` is None if the first block is to decide it. The readout ``predicts`` "classes",
    "numbers" or "nothing". For a y of several columns it is "either": classes if those are one-hot.
    """

    solver: str
    n_atoms: int | None
    alpha: float
    transform_alpha: float
    ridges: tuple[float | str, ...]
    positive: bool
    noise: tuple[str, ...]
    scale: bool
    step_size: float
    batch_size: int
    label_contrast: bool
    predicts: str
    seed: int = 0

    def needs_linear(self, widths: Sequence[int]) -> bool:
        """Tell whether X's covariance with y is kept, for a linear readout beside the codes'."""
        is_small = widths[0] * widths[1] <= _MOST_SLOPES
        return self.predicts == "classes" or (self.predicts != "nothing" and is_small)


@stored("coding state", use="usage", served="has_atoms", sample="replay", trials="held_out")
@dataclass(frozen=True)
class CodingState(Generic[_SolverStateT_co]):
    """What has been learned. There is no dictionary until both views have varied.

    ``usage`` is each atom's recent mean squared code, and ``readout`` the moments of codes from
    X alone with y. The first block sets the noises' ``forms``, the floors of ``"auto"``, and
    whether y is one-hot. If it is, ``has_atoms`` masks the classes that have been given atoms.
    ``replay`` keeps a sample of the rows, and ``linear`` and ``held_out`` join the readout.
    """

    stats: RunningStats
    n_steps: int = 0
    dictionary: Dictionary | None = None
    solver_state: _SolverStateT_co | None = None
    usage: Array | None = None
    readout: CodeMoments | None = None
    forms: tuple[Form, ...] = ()
    auto_shares: tuple[float, ...] = ()
    labelled: bool = False
    has_atoms: Array | None = None
    replay: ReplayBuffer | None = None
    linear: LinearMoments | None = None
    held_out: HeldOutScores | None = None

    @property
    def class_totals(self) -> Array:
        """Each class's weight. Without labels there is one class."""
        return self.stats.samples.weight * (
            self.stats.columns[1].mean if self.labelled else np.ones(1)
        )

    @property
    def centres_codes(self) -> bool:
        """Whether the atoms' regression has an intercept.

        Non-negative codes would otherwise spend atoms on their own mean. But with labels every
        row uses its class's atoms, so the codes have a nearly constant sum. An intercept would
        then leave the atoms free to gather a common part, which ruins codes from X alone.
        """
        return self.has_atoms is None


def priors_of(
    state: CodingState[object], settings: CodingSettings, weight: float
) -> tuple[Array, ...]:
    """Return the diagonal of ``Phi / n`` for each view."""
    x_share, y_share = state.auto_shares
    if x_share >= 1 and not state.labelled:  # no floor hid the signal, so few rows may raise it
        x_share = max(x_share, _WIDE_RIDGE * variance_floor(state.stats, weight))
    automatic = map(np.multiply, (x_share, y_share), floor_units(state.stats, settings.scale))
    parts = zip(state.stats.columns, settings.ridges, automatic, strict=True)
    return tuple(view_floor(*part, weight, settings.scale) for part in parts)


class CodingSolver(Protocol[SolverStateT]):
    """A rule for coding a block, and for moving the atoms and noises to fit those codes.

    A solver holds no data. What it alone needs between steps is the state's ``solver_state``.
    ``squares`` and ``priors`` are as in :class:`CodedBlock`.
    """

    def start(
        self, squares: tuple[Covariance, ...], priors: tuple[Array, ...]
    ) -> tuple[list[Noise], SolverStateT | None]:
        """Return the first noises, and the first solver state if it needs one."""

    def code(self, problem: Lasso, targets: Array) -> Array:
        """Return training codes, which need little precision."""

    def update(
        self,
        state: CodingState[SolverStateT],
        rows: CodedRows,
        block: CodedBlock,
        settings: CodingSettings,
    ) -> tuple[list[Array], list[Noise], SolverStateT]:
        """Return new atoms, of any length, with the new noises and solver state."""

    def rescale(self, solver_state: SolverStateT, factors: Array) -> SolverStateT:
        """Follow a change in the codes' units. A factor of 0 forgets an atom."""

    def extra_cost(self, dictionary: Dictionary, priors: tuple[Array, ...]) -> float:
        """Return the prior's cost beyond ``0.5 tr(inv(Psi) Phi / n)``."""


@dataclass(frozen=True)
class CodingBatch:
    """A block's rows, also centred, with each view's mean square.

    ``weights`` is a column that sums to 1, and ``labels`` are set if y is one-hot. At
    ``step_size=1`` the block replaces the ``forgotten`` share of the running averages.
    ``total_weight`` is that of all the distinct rows.
    """

    rows: Rows
    views: tuple[Centered, ...]
    weights: Array
    squares: tuple[Covariance, ...]
    labels: Array | None
    effective_rows: float
    forgotten: float
    total_weight: float
