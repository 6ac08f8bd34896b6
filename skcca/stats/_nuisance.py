"""What the rows have in common for reasons other than the relation between the views."""

from dataclasses import dataclass, replace

import numpy as np

from .._core.linalg import Array
from ._strata import Strata

#: A smaller share of a squared length is rounding error.
NOTHING = 1e-10
#: A row that is left a smaller share of its variance says nothing about its scale.
_FIXED = 1e-5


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
