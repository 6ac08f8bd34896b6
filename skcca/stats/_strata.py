"""Groups of weighted rows, whose means are removed without a dense column for each."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._core.linalg import Array, inverse_root


@dataclass(frozen=True)
class Strata:
    """Each row's group and its entry in that group's unit vector. All are 0 without groups."""

    codes: Array
    entries: Array

    @classmethod
    def of(cls, codes: Array | None, weights: Array) -> "Strata":
        """Describe the groups of rows that have been multiplied by ``weights``."""
        if codes is None:
            return cls(np.zeros(len(weights), int), np.zeros(len(weights)))
        return cls(codes, weights * inverse_root(np.bincount(codes, weights**2))[codes])

    @property
    def count(self) -> int:
        """The number of groups."""
        return int(self.codes.max()) + 1 if self.entries.any() else 0

    def centred(self, rows: Array) -> Array:
        """Return rows less their groups' weighted means."""
        return rows - self.entries[:, None] * self._sums(rows)

    def moved(self, rows: Array, order: Array) -> Array:
        """Reorder centred rows within the groups, and turn them so that they are centred again."""
        rows, entries = rows[order], self.entries[order]
        if np.array_equal(entries, self.entries):
            return rows
        turn = (self.entries + entries) / (1 + self._sums(entries[:, None])[:, 0])
        return rows - turn[:, None] * self._sums(rows)

    def _sums(self, rows: Array) -> Array:
        """Return, for each row, the product of the rows with its group's unit vector."""
        member = sparse.csc_array((self.entries, self.codes, np.arange(len(self.codes) + 1)))
        return (member @ rows)[self.codes]
