"""Which permutations are valid under the null, and how residuals are permuted.

Freedman and Lane permute the residuals of a regression on the confounds, and project them again,
which loses variance. Here they are rotated back instead. That keeps their covariance, as Huh and
Jhun's change of basis does. ``doc/methods/inference.rst`` has the formula.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from .._core.linalg import Array, inverse_root

PERMUTE_CHOICES = ("auto", "within", "between", "between_same_size", "circular")
#: A smaller share of a squared norm is rounding error.
ROUNDING_TOL = 1e-10
#: A row whose leverage is this close to 1 carries no information about its scale.
_MIN_RESIDUAL_SHARE = 1e-5


@dataclass(frozen=True)
class PermutationScheme:
    """Exchangeability blocks: ``units`` of rows move whole, each within its entry of ``blocks``.

    ``strata`` has each row's group, if the groups' means are removed as confounds. If the scheme
    ``is_circular``, each block's rows are shifted and not shuffled. The user's own ``orders``
    replace any draw. If it ``is_assumed``, nobody has said that single rows are exchangeable.
    """

    units: Array
    blocks: Array
    strata: Array | None = None
    is_circular: bool = False
    orders: Array | None = None
    is_assumed: bool = False

    @classmethod
    def of(cls, codes: Array | None, permute: str, n_rows: int) -> "PermutationScheme":
        """Read the arguments of the test, given each row's group as a number from 0."""
        rows, is_circular = np.arange(n_rows), permute == "circular"
        moves_rows, is_assumed = not permute.startswith("between"), permute == "auto"
        if codes is None:
            if not moves_rows:
                raise ValueError(f"permute={permute!r} moves whole groups, so it needs groups.")
            return cls(rows, 0 * rows, None, is_circular, is_assumed=is_assumed)
        sizes = np.bincount(codes)
        if moves_rows:
            if sizes.max() == 1:
                raise ValueError(
                    "Every row has its own group, so groups leaves nothing to permute."
                )
            return cls(rows, codes, codes, is_circular, is_assumed=is_assumed)
        if permute == "between" and sizes.min() < sizes.max():
            raise ValueError(
                f'permute="between" needs groups of equal size, but these have {sizes.min()} to '
                f'{sizes.max()} rows. Use permute="between_same_size" to exchange each group with '
                "those of its own size, or average the rows of each group."
            )
        if np.bincount(sizes).max() == 1:
            raise ValueError("No two groups have the same size, so there is nothing to permute.")
        return cls(codes, sizes)

    @classmethod
    def given(cls, orders: Any, n_rows: int) -> "PermutationScheme":
        """Check the user's own permutations."""
        orders, rows = np.asarray(orders), np.arange(n_rows)
        if orders.shape[1:] != (n_rows,) or not len(orders) or orders.dtype.kind not in "iu":
            raise ValueError(
                f"permutations must be integers of shape (n_permutations, {n_rows}); got "
                f"{orders.dtype} of shape {orders.shape}."
            )
        if (wrong := (np.sort(orders) != rows).any(axis=1)).any():
            raise ValueError(
                f"permutations[{wrong.argmax()}] is no permutation: it must hold each of 0 to "
                f"{n_rows - 1} once. For a spin test, match the rows one to one."
            )
        return cls(rows, 0 * rows, orders=orders)

    def restricted(self, kept: Array) -> "PermutationScheme":
        """Return the same scheme for the rows that a mask keeps."""
        if kept.all():
            return self
        rows = np.arange(kept.sum())
        if self.orders is not None:
            # A row whose partner is not kept follows its cycle to the next one that is.
            orders = self.orders[:, kept]
            while (lost := ~kept[orders]).any():
                orders = np.where(lost, np.take_along_axis(self.orders, orders, axis=1), orders)
            return PermutationScheme(rows, 0 * rows, orders=(np.cumsum(kept) - 1)[orders])
        codes = np.unique(
            (self.units if self.moves_groups else self.blocks)[kept], return_inverse=True
        )[1]
        if self.moves_groups:
            return PermutationScheme.of(codes, "between_same_size", len(rows))
        return replace(
            self, units=rows, blocks=codes, strata=None if self.strata is None else codes
        )

    @property
    def moves_groups(self) -> bool:
        """Whether any unit has several rows."""
        return len(self.blocks) < len(self.units)

    def order(self, seed: int, number: int) -> Array:
        """Return a numbered permutation, as the index of the row that moves to each position."""
        if self.orders is not None:
            return self.orders[number % len(self.orders)]
        rng = np.random.default_rng([seed, number])
        if self.is_circular:
            order = np.empty_like(self.units)
            for rows in np.split(
                _stable_argsort(self.blocks), np.cumsum(np.bincount(self.blocks))[:-1]
            ):
                order[rows] = np.roll(rows, rng.integers(len(rows)))
            return order
        drawn = rng.permutation(len(self.blocks))
        source = np.empty_like(drawn)
        source[_stable_argsort(self.blocks)] = drawn[_stable_argsort(self.blocks[drawn])]
        order = np.empty_like(self.units)
        order[_stable_argsort(source[self.units])] = _stable_argsort(self.units)
        return order


def _stable_argsort(keys: Array) -> Array:
    return np.argsort(keys, kind="stable")


@dataclass(frozen=True)
class Strata:
    """Groups of weighted rows, whose means are removed without a dense indicator column each.

    ``codes`` has each row's group, and ``entries`` its entry in that group's indicator vector of
    unit norm. Both are 0 without groups.
    """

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

    def permuted(self, rows: Array, order: Array) -> Array:
        """Permute centred rows within the groups, and rotate them to be centred again."""
        rows, entries = rows[order], self.entries[order]
        if np.array_equal(entries, self.entries):
            return rows
        correction = (self.entries + entries) / (1 + self._sums(entries[:, None])[:, 0])
        return rows - correction[:, None] * self._sums(rows)

    def _sums(self, rows: Array) -> Array:
        """Return, for each row, the product of the rows with its group's unit vector."""
        member = sparse.csc_array((self.entries, self.codes, np.arange(len(self.codes) + 1)))
        return (member @ rows)[self.codes]


@dataclass(frozen=True)
class Nuisance:
    """What is regressed out of the rows: ``strata``, and an orthonormal ``basis`` of confounds.

    ``families`` are groups that are permuted whole. Their means are not removed, but the variance
    between them may differ from that within them.
    """

    basis: Array
    strata: Strata
    families: Strata | None = None

    @classmethod
    def of(cls, columns: Array, groups: Array | None) -> "Nuisance":
        """Describe columns of about unit length, which may be dependent."""
        strata = Strata.of(groups, np.ones(len(columns)))
        return cls(_orthonormal_basis(strata.centred(columns)), strata)

    @property
    def residual_df(self) -> int:
        """The residual degrees of freedom."""
        return len(self.basis) - self.basis.shape[1] - self.strata.count

    def with_families(self, codes: Array) -> "Nuisance":
        """Give each confound one slope between families, and another within them."""
        grouped = replace(self, families=Strata.of(codes, np.ones(len(codes))))
        return replace(grouped, basis=_orthonormal_basis(grouped.split(self.basis)))

    def weighted(self, weights: Array) -> "Nuisance":
        """Return the nuisance of rows that have been multiplied by ``weights``."""
        strata = Strata.of(self.strata.codes if self.strata.count else None, weights)
        basis = _orthonormal_basis(strata.centred(weights[:, None] * self.basis))
        return replace(self, basis=basis, strata=strata)

    def extended(self, columns: Array) -> "Nuisance":
        """Add columns of about unit norm to the confounds."""
        more = _orthonormal_basis(self.removed_from(self.split(self.removed_from(columns))))
        return replace(self, basis=np.hstack([self.basis, more]))

    def permuted(self, rows: Array, order: Array) -> Array:
        """Permute residuals, and take them back to the residual space by the least rotation."""
        rows, basis = self.strata.permuted(rows, order), self.strata.permuted(self.basis, order)
        left, cosines, right = np.linalg.svd(self.basis.T @ basis)
        principal = self.basis @ left
        return rows - (principal + basis @ right.T) / (1 + cosines) @ (principal.T @ rows)

    def removed_from(self, rows: Array) -> Array:
        """Return the residuals of some rows."""
        return self.strata.centred(rows) - self.basis @ (self.basis.T @ rows)

    def split(self, columns: Array) -> Array:
        """Return each column's parts between and within any families, side by side."""
        if self.families is None:
            return columns
        within = self.families.centred(columns)
        return np.stack([columns - within, within], axis=2).reshape(len(columns), -1)

    def residual_shares(self, fixed: Array) -> Array:
        """Return 1 minus each row's leverage, on the strata and some orthonormal columns."""
        free = 1 - np.square(fixed).sum(axis=1) - self.strata.entries**2
        return free * (free > _MIN_RESIDUAL_SHARE)

    def null_expectation(self, wide: Array, scores: Array) -> Array:
        """Return the expectation of ``wide @ wide.T @ scores`` for independent residuals."""
        total = np.square(wide).sum()
        if self.families is None:
            return scores * (total / max(self.residual_df, 1))
        within, total_within = (
            self.families.centred(scores),
            np.square(self.families.centred(wide)).sum(),
        )
        n_within = len(wide) - self.families.count
        n_within -= np.square(self.families.centred(self.basis)).sum()
        between = (scores - within) * ((total - total_within) / max(self.residual_df - n_within, 1))
        return self.removed_from(between + within * (total_within / max(n_within, 1)))


def _orthonormal_basis(columns: Array) -> Array:
    left, singular, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, singular**2 > ROUNDING_TOL]
