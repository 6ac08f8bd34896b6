"""The largest correlation that is left after each component, with one view's rows in any order.

``doc/methods/inference.rst`` derives the removal of components, and the turn that keeps shuffled
rows clear of them and of the confounds.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.stats import rankdata

from .._core.linalg import Array, reciprocal
from ._nuisance import Nuisance

#: Rows share a scale if their lengths in the two views correlate by this many standard errors.
_SHARED_SCALE = 2.0
#: Lengths that agree to this many decimals are equal.
_DECIMALS = 9
#: So many fixed rotations give the mean and spread that put refitted models on one scale.
_ROTATIONS = 24


@dataclass(frozen=True)
class Whitened:
    """Each view's whitened rows in the order of the components, after ``n_fixed`` other columns.

    Those are orthonormal: the nuisance's basis, and ``stride`` more for each component but the
    last. Of the ``count`` components, those beyond the ``rank`` get values of 0.
    """

    views: tuple[Array, Array]
    nuisance: Nuisance
    n_fixed: int
    stride: int
    rank: int
    count: int

    @classmethod
    def of(cls, rows: list[Array], nuisance: Nuisance, count: int) -> "Whitened":
        """Order the columns of rows from which the nuisance has been removed."""
        step = 1 if np.linalg.norm(rows[0]) >= np.linalg.norm(rows[1]) else -1
        (wide, narrow), stride = rows[::step], 1 if nuisance.families is None else 2
        rank = min(count, wide.shape[1], narrow.shape[1], -(-nuisance.n_free // stride))
        cross, chance = wide.T @ narrow, nuisance.by_chance(wide, narrow)
        axes = np.linalg.eigh(cross.T @ cross - narrow.T @ chance)[1][:, ::-1]
        earlier = axes[:, : max(rank - 1, 0)]
        parts = (
            (narrow @ earlier, wide @ np.linalg.qr(cross @ earlier, mode="complete")[0]),
            (wide @ (cross @ earlier) - chance @ earlier, narrow @ axes),
        )
        x, y = (
            np.hstack([np.linalg.qr(np.hstack([nuisance.basis, nuisance.split(fixed)]))[0], own])
            for fixed, own in parts[::step]
        )
        return cls((x, y), nuisance, x.shape[1] - rows[0].shape[1], stride, rank, count)

    @cached_property
    def values(self) -> Array:
        """The values of the rows as they are paired."""
        return self.permuted(np.arange(len(self.views[0])))

    def permuted(self, order: Array) -> Array:
        """Return, for each component, the largest value that is left with y's rows in an order."""
        products = self.views[0].T @ self.nuisance.strata.moved(self.views[1], order)
        found = np.zeros(self.count)
        for component in range(self.rank):
            fixed, free = self._parts(component)
            corner, x_side = products[fixed, fixed], products[free, fixed]
            # Each view's free columns first lose any part along its own fixed ones.
            x_part, y_part = (own[free, fixed] for own in self._overlaps)
            left, cosines, right = np.linalg.svd(corner)
            turn = ((x_side - x_part @ corner) @ right.T / (1 + cosines)) @ left.T
            y_side = products[fixed, free] - corner @ y_part.T
            lost = np.hstack([turn + x_part, x_side]) @ np.vstack([y_side, y_part.T])
            found[component] = _largest(products[free, free] - lost)
        return found

    def by_chance(self) -> Array:
        """Return those values under some uniformly drawn rotations of the rows.

        The rotations are always the same, so the result is a smooth function of the views' spectra.
        """
        found = np.zeros((_ROTATIONS, self.count))
        for component in range(self.rank):
            free, size = self._parts(component)[1], self.nuisance.n_free - self.stride * component
            spectra = (np.linalg.svd(view[:, free], compute_uv=False)[:size] for view in self.views)
            short, long = sorted(spectra, key=len)
            for number in range(_ROTATIONS):
                noise = np.random.default_rng(number).standard_normal((len(short), size))
                corner = np.linalg.qr(noise.T)[0][: len(long)]
                found[number, component] = _largest(long[:, None] * corner * short)
        return found

    def lengths(self, component: int) -> Array:
        """Return the rows' squared lengths in each view from a component on, with a mean of 1.

        A scale that is a whole group's does no harm unless confounds mix the groups.
        """
        if component >= self.rank:
            return np.zeros((2, 0))
        fixed, free = self._parts(component)
        shares = np.array([self.nuisance.free_shares(view[:, fixed]) for view in self.views])
        known = shares.all(axis=0)
        lengths = np.array([np.square(view[known, free]).sum(axis=1) for view in self.views])
        lengths /= shares[:, known]
        codes = self.nuisance.strata.codes[known] * (self.nuisance.basis.size == 0)
        totals = np.array([np.bincount(codes, own)[codes] for own in lengths], dtype=float)
        return lengths * np.bincount(codes)[codes] * reciprocal(totals)

    @cached_property
    def _overlaps(self) -> list[Array]:
        return [view.T @ view[:, : self.n_fixed] for view in self.views]

    def _parts(self, component: int) -> tuple[slice, slice]:
        n_fixed = self.nuisance.basis.shape[1] + self.stride * component
        return slice(n_fixed), slice(self.n_fixed + component, None)


def _largest(cross: Array) -> float:
    """Return the largest singular value, from the smaller Gram matrix."""
    gram = cross @ cross.T if len(cross) < cross.shape[1] else cross.T @ cross
    return float(np.sqrt(max(np.linalg.eigvalsh(gram)[-1], 0.0)))


def go_together(lengths: Array) -> bool:
    """Tell whether the rows that are long in X are long in y too.

    The values show a few such rows, and the ranks a tendency of all.
    """
    lengths = lengths.round(_DECIMALS)
    if not lengths.size or not np.ptp(lengths, axis=1).all():
        return False
    correlation = max(np.corrcoef(form)[0, 1] for form in (lengths, rankdata(lengths, axis=1)))
    return bool(correlation * lengths.shape[1] ** 0.5 > _SHARED_SCALE)
