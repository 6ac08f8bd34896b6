"""A replay buffer: a few rows of each class, which stand in for it while a stream lacks it.

The coder's averages forget, and its atoms follow the latest rows. A stream that is sorted by
class would otherwise end as a model of its last class.
"""

from dataclasses import dataclass

import numpy as np

from ..._core.column_stats import SampleCount
from ..._core.linalg import EPS, Array, Matrix, ranks_within, reciprocal
from ..._core.rows import Rows, joined

#: The sample has this many rows, or the second number for each class, within this many bytes.
_ROWS, _CLASS_ROWS, _BYTES = 1024, 32, 2**26
#: A block is imbalanced if it lacks this share of the stream's mix of classes, and its shortfall
#: is this many times what chance gives.
_LACKING, _BEYOND_CHANCE = 0.02, 3.0


def labels_of(y: Matrix) -> Array | None:
    """Return each row's class if y is one-hot, however it came to be."""
    one_hot = (y.sum(axis=1) == 1).all() and ((y != 0).sum(axis=1) == 1).all()
    return y.argmax(axis=1) if one_hot else None


@dataclass(frozen=True)
class ReplayBuffer:
    """The rows of each class with the lowest random ``keys``, which are lower for heavy rows."""

    rows: Rows
    labels: Array
    keys: Array

    @classmethod
    def after(
        cls, old: "ReplayBuffer | None", rows: Rows, labels: Array, rng: np.random.Generator
    ) -> "ReplayBuffer":
        """Take in more rows, by Efraimidis and Spirakis' weighted reservoir sampling."""
        n_classes = rows.views[1].shape[1]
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

    def balancing(self, rows: Rows, labels: Array, shares: Array) -> Rows | None:
        """Return an imbalanced block with buffered rows to give the classes their ``shares``.

        The total weight stays the same. A block that is not imbalanced gives None.
        """
        samples = SampleCount.of(rows.weights)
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
