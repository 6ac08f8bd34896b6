"""Which permutations are valid under the null, and how residuals are permuted.

Freedman and Lane permute the residuals of a regression on the confounds, and project them again,
which loses variance. Here they are rotated back instead. That keeps their covariance, as Huh and
Jhun's change of basis does. ``doc/methods/inference.rst`` has the formula.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from .._core.linalg import Array, inverse_root

PERMUTE_CHOICES = ("within", "between", "between_same_size")
#: A smaller share of a squared length is rounding error.
NOTHING = 1e-10
#: A row that is left a smaller share of its variance says nothing about its scale.
_FIXED = 1e-5


@dataclass(frozen=True)
class Shuffles:
    """Rows are in ``units`` that move whole, and each unit stays within its ``block``.

    ``centred`` has the groups whose own means are confounds, if there are any.
    """

    units: Array
    blocks: Array
    centred: Array | None = None

    @classmethod
    def of(cls, codes: Array | None, permute: str, n_rows: int) -> "Shuffles":
        """Read the arguments of the test, given each row's group as a number from 0."""
        rows = np.arange(n_rows)
        if codes is None:
            if permute != "within":
                raise ValueError(f"permute={permute!r} moves whole groups, so it needs groups.")
            return cls(rows, 0 * rows)
        sizes = np.bincount(codes)
        if permute == "within":
            if sizes.max() == 1:
                raise ValueError(
                    "Every row has its own group, so groups leaves nothing to permute."
                )
            return cls(rows, codes, codes)
        if permute == "between" and sizes.min() < sizes.max():
            raise ValueError(
                f'permute="between" needs groups of equal size, but these have {sizes.min()} to '
                f'{sizes.max()} rows. Use permute="between_same_size" to exchange each group with '
                "those of its own size, or average the rows of each group."
            )
        if np.bincount(sizes).max() == 1:
            raise ValueError("No two groups have the same size, so there is nothing to permute.")
        return cls(codes, sizes)

    @property
    def moves_groups(self) -> bool:
        """Whether any unit has several rows."""
        return len(self.blocks) < len(self.units)

    def order(self, rng: np.random.Generator) -> Array:
        """Return the row that moves to each place."""
        drawn = rng.permutation(len(self.blocks))
        source = np.empty_like(drawn)
        source[_sorting(self.blocks)] = drawn[_sorting(self.blocks[drawn])]
        order = np.empty_like(self.units)
        order[_sorting(source[self.units])] = _sorting(self.units)
        return order


def _sorting(keys: Array) -> Array:
    return np.argsort(keys, kind="stable")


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


@dataclass(frozen=True)
class Nuisance:
    """The ``strata`` and an orthonormal ``basis`` of confounds, which are removed from the rows.

    The means of any ``families`` are not removed, but have a variance of their own.
    """

    basis: Array
    strata: Strata
    families: Strata | None = None

    @classmethod
    def of(cls, columns: Array, groups: Array | None) -> "Nuisance":
        """Describe columns of about unit length, which may be dependent."""
        strata = Strata.of(groups, np.ones(len(columns)))
        return cls(_basis(strata.centred(columns)), strata)

    @property
    def n_free(self) -> int:
        """The degrees of freedom that the rows keep."""
        return len(self.basis) - self.basis.shape[1] - self.strata.count

    def with_families(self, codes: Array) -> "Nuisance":
        """Give each confound one slope between families, and another within them."""
        own = replace(self, families=Strata.of(codes, np.ones(len(codes))))
        return replace(own, basis=_basis(own.split(self.basis)))

    def weighted(self, weights: Array) -> "Nuisance":
        """Return the nuisance of rows that have been multiplied by ``weights``."""
        strata = Strata.of(self.strata.codes if self.strata.count else None, weights)
        basis = _basis(strata.centred(weights[:, None] * self.basis))
        return replace(self, basis=basis, strata=strata)

    def extended(self, columns: Array) -> "Nuisance":
        """Remove some more columns, of about unit length, as if they were confounds."""
        more = _basis(self.removed_from(self.split(self.removed_from(columns))))
        return replace(self, basis=np.hstack([self.basis, more]))

    def moved(self, rows: Array, order: Array) -> Array:
        """Reorder residuals, and make them residuals again by the least rotation."""
        rows, basis = self.strata.moved(rows, order), self.strata.moved(self.basis, order)
        left, cosines, right = np.linalg.svd(self.basis.T @ basis)
        own = self.basis @ left
        return rows - (own + basis @ right.T) / (1 + cosines) @ (own.T @ rows)

    def removed_from(self, rows: Array) -> Array:
        """Return the residuals of some rows."""
        return self.strata.centred(rows) - self.basis @ (self.basis.T @ rows)

    def split(self, columns: Array) -> Array:
        """Return each column's parts between and within any families, side by side."""
        if self.families is None:
            return columns
        within = self.families.centred(columns)
        return np.stack([columns - within, within], axis=2).reshape(len(columns), -1)

    def free_shares(self, fixed: Array) -> Array:
        """Return the share of each row's variance that the strata and orthonormal columns leave."""
        free = 1 - np.square(fixed).sum(axis=1) - self.strata.entries**2
        return free * (free > _FIXED)

    def by_chance(self, wide: Array, scores: Array) -> Array:
        """Return what ``wide @ wide.T @ scores`` is on average, for unrelated residuals."""
        total = np.square(wide).sum()
        if self.families is None:
            return scores * (total / max(self.n_free, 1))
        within, size = self.families.centred(scores), np.square(self.families.centred(wide)).sum()
        n_within = len(wide) - self.families.count
        n_within -= np.square(self.families.centred(self.basis)).sum()
        between = (scores - within) * ((total - size) / max(self.n_free - n_within, 1))
        return self.removed_from(between + within * (size / max(n_within, 1)))


def _basis(columns: Array) -> Array:
    left, singular, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, singular**2 > NOTHING]
