"""A replay buffer: a sample of the rows, which stands in for those that a sorted stream has left.

The coder's averages forget, and its atoms follow the latest rows. A sorted stream would otherwise
end as a model of its last rows. Each class has its own sample, and a numeric y is one class.
"""

from dataclasses import dataclass

import numpy as np

from ..._core.column_stats import SampleCount, mean_squared_gap
from ..._core.linalg import EPS, Array, Matrix, ranks_within, reciprocal
from ..._core.records import stored
from ..._core.rows import Rows, joined
from ..._core.running_stats import RunningStats

#: The sample has this many rows, or the second number for each class, within this many bytes.
_ROWS, _CLASS_ROWS, _BYTES = 1024, 32, 2**26
#: A block is imbalanced if it lacks this share of the stream's mix of classes, and its shortfall
#: is this many times what chance gives.
_LACKING, _BEYOND_CHANCE = 0.02, 3.0
#: Without classes, it is so if its means are this many standard errors from the stream's.
_MOST_Z = 4.0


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
