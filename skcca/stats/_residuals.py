"""Both views as whitened rows, with the confounds regressed out and optional robust weights.

``doc/methods/inference.rst`` gives the reasons.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._core.centered import Centered
from .._core.linalg import Array, Matrix, eigenpairs, pad_columns, reciprocal
from .._core.rows import joined
from .._core.scatter import Scale
from .._core.spectrum import Spectrum
from .._inputs.arrays import PairedData
from .._inputs.reading import read_new
from .._inspection import confounds_of, ridge_scales
from .._ridge.dense import relative_gains
from .._ridge.problem import PAIR, RidgeChoice, with_oas
from .._ridge.solve import Prepared, require_dense_room
from .._ridge.tuning import RidgePath, best_ridges, by_preference, candidates
from ..metrics._correlation import confound_basis
from ._exchangeability import ROUNDING_TOL, Nuisance
from ._stepwise import DenseStatistic
from ._utils import correlations

#: Taking a group's mean from sparse rows fills them in. Larger groups become confounds instead.
_LARGEST_FILLED_GROUP = 16
#: Robust weights are those of a t distribution with these degrees of freedom, after so many steps.
_T_DF, _N_STEPS = 3.0, 5
#: Two ridges differ if the logarithm of some axis's gain does by this much.
_DISTINCT = 0.05


class WhitenedView(NamedTuple):
    """Rows in coordinates in which ``gain * rows.T @ rows + diag(ridge)`` is the identity."""

    rows: Array
    gain: float
    ridge: Array

    def rewhitened(self, rows: Array) -> Array:
        """Return other rows in those coordinates, whitened under the same ridge."""
        values, axes = eigenpairs(self.gain * rows.T @ rows + np.diag(self.ridge), ROUNDING_TOL)
        return rows @ (axes / np.sqrt(values))


@dataclass(frozen=True)
class Residuals:
    """Whitened views from which the ``nuisance`` has been removed."""

    views: tuple[WhitenedView, ...]
    nuisance: Nuisance

    @classmethod
    def of(cls, data: PairedData, confounds: tuple[int, ...]) -> "Residuals":
        """Whiten the views without a ridge."""
        return PrincipalScores.of(data, confounds, (0.0, 0.0)).whitened((0.0, 0.0))

    def leading_pairs(self, count: int) -> tuple[Array, Array]:
        """Return the leading pairs' regularised correlations, and their plain ones."""
        a, b, values = self.scores(count)
        return pad_columns(values, count), correlations(a, b, count)

    def scores(self, count: int) -> tuple[Array, Array, Array]:
        """Return both views' scores on up to so many leading pairs, and those pairs' values."""
        a, b = (view.rows for view in self.views)
        left, values, right = np.linalg.svd(a.T @ b, full_matrices=False)
        return a @ left[:, :count], b @ right[:count].T, values[:count]

    def statistic(self, count: int, weights: Array | None = None) -> DenseStatistic:
        """Return the rows, times any ``weights``, ready to permute. No statistic exceeds 1."""
        if weights is None:
            return DenseStatistic.of([view.rows for view in self.views], self.nuisance, count)
        views, nuisance = self._weighted(weights)
        views = [rows / (np.linalg.norm(rows, 2) or 1.0) if rows.size else rows for rows in views]
        return DenseStatistic.of(views, nuisance, count)

    def robust_weights(self, use_y: bool) -> Array:
        """Return weights that undo a scale which a row has in both views, by reweighted fits."""
        weights = np.ones(len(self.nuisance.basis))
        for _ in range(_N_STEPS):
            views, nuisance = self._weighted(weights)
            free = nuisance.residual_shares(nuisance.basis)
            if not (known := free > 0).any():
                break
            scales = np.full(known.sum(), _T_DF)
            for view, rows in zip(self.views[: 1 + use_y], views, strict=False):
                distance = np.square(rows).sum(axis=1)[known] / free[known]
                # The leave-one-out squared Mahalanobis distance, without the row's weight.
                distance /= np.maximum(1 - view.gain * distance, ROUNDING_TOL) * weights[known] ** 2
                scales += (
                    effective_dimension(view.rows) * distance * reciprocal(np.median(distance))
                )
            weights[known] = np.sqrt(np.median(scales) / scales).clip(min=ROUNDING_TOL**0.25)
        return weights

    def _weighted(self, weights: Array) -> tuple[list[Array], Nuisance]:
        """Regress and whiten again, with each row times its weight."""
        nuisance, views = self.nuisance.weighted(weights), []
        for view in self.views:
            rows = nuisance.removed_from(weights[:, None] * view.rows)
            size = np.linalg.norm(view.rows) / (np.linalg.norm(rows) or 1.0)
            views.append(view.rewhitened(size * rows))
        return views, nuisance


def effective_dimension(rows: Array) -> float:
    """Return the effective number of some orthogonal columns: their participation ratio."""
    squares = np.square(rows).sum(axis=0)
    return float(squares.sum() ** 2 / np.square(squares).sum())


@dataclass(frozen=True)
class PrincipalScores:
    """Each view's principal ``scores``, of length 1 and without the ``nuisance``.

    The ``ridges`` are numbers, or "auto".
    """

    path: RidgePath[Spectrum]
    ridges: Sequence[RidgeChoice]
    scores: Sequence[Array]
    nuisance: Nuisance

    @classmethod
    def of_model(
        cls, model: Any, data: PairedData, groups: Array | None, shrunk: bool = False
    ) -> "PrincipalScores":
        """Decompose as a fitted model does, or if ``shrunk`` for the ridges of OAS.

        An automatic ridge is found again, for the rows that are tested.
        """
        ridges = [
            given
            if isinstance(given := getattr(model, name, None), str)
            else getattr(model, f"{name}_")
            for name in ("k1", "k2")
        ]
        return cls.of(
            data,
            confounds_of(model),
            ["oas"] * 2 if shrunk else ridges,
            ridge_scales(model),
            groups,
        )

    @classmethod
    def of(
        cls,
        data: PairedData,
        confounds: tuple[int, ...],
        ridges: Sequence[RidgeChoice],
        scales: Sequence[Scale] = (),
        groups: Array | None = None,
    ) -> "PrincipalScores":
        """Decompose the views, with the means of any ``groups`` as further confounds."""
        if groups is not None:
            data, confounds = _within(groups, data, confounds)
        columns = np.column_stack([np.ones(len(data)), confound_basis(data, confounds)])
        nuisance = Nuisance.of(columns / len(data) ** 0.5, groups)
        prepared = Prepared.of(data.statistics().scatter(), scales, confounds)
        require_dense_room(prepared.scatter.marginals.widths, len(data), 0)
        ridges = with_oas(prepared.scatter, ridges)
        path, scores = RidgePath.of(prepared.scatter, ridges), []
        for side, spectrum in enumerate(path.spectra):
            mean, used = prepared.means[side], prepared.columns[side]
            blocks = (Centered.about([r.views[side]], mean).restricted(used) for r in data.chunks())
            rows = np.vstack(list(map(spectrum.reduce, blocks))) / np.sqrt(spectrum.values)
            scores.append(nuisance.removed_from(rows))
        return cls(path, ridges, scores, nuisance)

    def whitened(self, ridges: Iterable[float]) -> Residuals:
        """Whiten the views under some ridges."""
        views = []
        for rows, spectrum, k in zip(self.scores, self.path.spectra, ridges, strict=True):
            gains, first = relative_gains(spectrum, k)
            ridge = 1 - spectrum.values / (spectrum.values + k)
            views.append(WhitenedView(rows * gains, first**2, ridge))
        return Residuals(tuple(views), self.nuisance)

    def as_fitted(self, n_components: int) -> Residuals:
        """Whiten them under the ridges that a fit to these rows would choose."""
        return self.whitened(best_ridges(self.path, self.ridges, PAIR, n_components))

    def usual(self) -> Residuals:
        """Whiten them under the ridges that a fit prefers before it has compared the views."""
        shares, grid = candidates(self.path, self.ridges)
        return self.whitened(grid[by_preference(shares)[0]])

    def candidates(self) -> list[Residuals]:
        """Whiten them under the ridges that a fit may choose, a decade apart from the usual ones.

        Those that differ little from one that is taken already are left out. So the list depends
        on each view's spectrum alone, and is the same for every permutation.
        """
        shares, grid = candidates(self.path, self.ridges)
        taken, gains = [], list[Array]()
        order = by_preference(shares)
        for ridges in grid[order[order % 2 == order[0] % 2]]:
            pairs = zip(self.path.spectra, ridges, strict=True)
            new = np.concatenate([relative_gains(spectrum, k)[0] for spectrum, k in pairs])
            if all(abs(np.log(new / old)).max() > _DISTINCT for old in gains):
                taken.append(self.whitened(ridges))
                gains.append(new)
        return taken


def _within(
    groups: Array, data: PairedData, confounds: tuple[int, ...]
) -> tuple[PairedData, tuple[int, ...]]:
    """Return the views less their groups' means, or with columns that will take those out."""
    views, sizes = joined(list(data.chunks())).views, np.bincount(groups)
    member = sparse.csr_array((np.ones(len(groups)), (np.arange(len(groups)), groups)))
    large = (sizes > _LARGEST_FILLED_GROUP) & any(map(sparse.issparse, views))
    small, first = member[:, ~large], np.unique(groups, return_index=True)[1][~large]

    def centred(rows: Matrix) -> Matrix:
        rows = rows - small @ rows[first]  # which leaves a column that is constant in them at 0
        return rows - small @ (sparse.diags_array(1 / sizes[~large]) @ small.T @ rows)

    X, y = map(centred, views) if len(first) else views
    confounds += tuple(range(X.shape[1], X.shape[1] + large.sum()))
    X = sparse.hstack([sparse.csr_array(X), member[:, large]], format="csr") if large.any() else X
    return read_new(X, y, None, "continuous")[1], confounds
