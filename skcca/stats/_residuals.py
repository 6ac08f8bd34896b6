"""Both views as whitened rows, clear of the confounds, and made as exchangeable as can be.

``doc/methods/inference.rst`` gives the reasons.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._core.centered import Centered
from .._core.linalg import Array, Matrix, eigenpairs, inverse_root, reciprocal
from .._core.rows import joined
from .._inputs.fitted import confounds_of
from .._inputs.loadings import confound_basis
from .._inputs.pairs import PairedData
from .._inputs.reading import read_new
from .._solvers.exact import dense
from .._solvers.exact.choice import on_columns, require_dense_room, used_columns
from .._solvers.exact.confounds import without_confounds
from .._solvers.exact.regulariser import RidgeChoice

#: Taking a group's mean from sparse rows fills them in. Larger groups become confounds instead.
_LARGEST_FILLED_GROUP = 16
#: Rows are weighted as for a t distribution with these degrees of freedom, in so many rounds.
_TAIL, _ROUNDS = 3.0, 5
#: A smaller share of a squared length is rounding error.
_NOTHING = 1e-10


class View(NamedTuple):
    """Rows in coordinates in which ``gain * rows.T @ rows + diag(ridge)`` is the identity."""

    rows: Array
    gain: float
    ridge: Array

    def rewhitened(self, rows: Array) -> Array:
        """Return other rows in those coordinates, whitened under the same ridge."""
        values, axes = eigenpairs(self.gain * rows.T @ rows + np.diag(self.ridge), _NOTHING)
        return rows @ (axes / np.sqrt(values))


@dataclass(frozen=True)
class Residuals:
    """Views that are orthogonal to the orthonormal ``nuisance``, and have mean 0 in any groups."""

    views: tuple[View, ...]
    nuisance: Array
    groups: Array | None

    @classmethod
    def of_model(cls, model: Any, data: PairedData, groups: Array | None) -> "Residuals":
        """Whiten as a fitted model does."""
        return cls.of(data, confounds_of(model), _ridges(model), model.scale, groups)

    @classmethod
    def of(
        cls,
        data: PairedData,
        confounds: tuple[int, ...],
        ridges: Sequence[RidgeChoice] = (0.0, 0.0),
        scale: bool = False,
        groups: Array | None = None,
    ) -> "Residuals":
        """Whiten the views, with the means of any ``groups`` as further confounds."""
        if groups is not None:
            data, confounds = _within(groups, data, confounds)
        nuisance = np.column_stack([np.ones(len(data)), confound_basis(data, confounds)])
        nuisance = np.linalg.qr(nuisance)[0]
        views = (
            view._replace(rows=_without(nuisance, view.rows))
            for view in _whitened_views(data, confounds, ridges, scale)
        )
        return cls(tuple(views), nuisance, groups)

    @property
    def rows(self) -> list[Array]:
        """Each view's whitened rows."""
        return [view.rows for view in self.views]

    def with_unit_means(self, units: Array) -> "Residuals":
        """Give each confound one slope between the ``units`` and another within them."""
        ones = np.ones((len(units), 1))
        means = self.nuisance - _centred(self.nuisance, units, ones)
        return replace(self, nuisance=_basis(np.hstack([self.nuisance, means])))

    def rows_under(self, weights: Array) -> tuple[list[Array], Array]:
        """Return the whitened rows and the nuisance, with each row times one of ``weights``."""
        nuisance = _basis(_centred(weights * self.nuisance, self.groups, weights))
        views = []
        for view in self.views:
            rows = _without(nuisance, _centred(weights * view.rows, self.groups, weights))
            size = np.linalg.norm(view.rows) * reciprocal(np.array(np.linalg.norm(rows)))
            views.append(view.rewhitened(size * rows))
        return views, nuisance

    def balancing_weights(self, use_y: bool) -> Array:
        """Return a column of weights that undo any scale which a row has in both views."""
        weights = np.ones((len(self.nuisance), 1))
        for _ in range(_ROUNDS):
            views, nuisance = self.rows_under(weights)
            free = free_shares(nuisance, self.groups, weights)
            if not (known := free > 0).any():
                break
            spread = np.full(known.sum(), _TAIL)
            for view, rows in zip(self.views[: 1 + use_y], views, strict=False):
                length = np.square(rows).sum(axis=1)[known] / free[known]
                # The row's length if it had been left out of the whitening, and without its weight.
                length /= np.maximum(1 - view.gain * length, _NOTHING) * weights[known, 0] ** 2
                spread += _dimension(view.rows) * length * reciprocal(np.median(length))
            weights[known, 0] = np.sqrt(np.median(spread) / spread).clip(min=_NOTHING**0.25)
        return weights


def free_shares(fixed: Array, groups: Array | None, weights: Array) -> Array:
    """Return the share of each row's variance that groups and orthonormal columns leave it."""
    free = 1 - np.square(fixed).sum(axis=1)
    if groups is not None:
        free -= weights[:, 0] ** 2 / np.bincount(groups, weights[:, 0] ** 2)[groups]
    return free * (free > _NOTHING**0.5)


def _dimension(rows: Array) -> float:
    """Return the effective number of some orthogonal columns."""
    squares = np.square(rows).sum(axis=0)
    return float(squares.sum() ** 2 / np.square(squares).sum())


def _without(basis: Array, rows: Array) -> Array:
    return rows - basis @ (basis.T @ rows)


def _basis(columns: Array) -> Array:
    """Return orthonormal columns for those of about unit length that are not dependent."""
    left, singular, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, singular**2 > _NOTHING]


def _centred(rows: Array, groups: Array | None, weights: Array) -> Array:
    """Return weighted rows less their groups' weighted means."""
    if groups is None:
        return rows
    shares = weights[:, 0] * inverse_root(np.bincount(groups, weights[:, 0] ** 2))[groups]
    member = sparse.csr_array((shares, (np.arange(len(groups)), groups)))
    return rows - member @ (member.T @ rows)


def _ridges(model: Any) -> list[RidgeChoice]:
    """Return the model's ridges. An automatic one is found again, for the rows that are tested."""
    ridges = []
    for name in ("k1", "k2"):
        given: Any = getattr(model, name, None)
        ridges.append(given if isinstance(given, str) else getattr(model, f"{name}_", given))
    return ridges


def _whitened_views(
    data: PairedData, confounds: tuple[int, ...], ridges: Sequence[RidgeChoice], scale: bool
) -> list[View]:
    """Return each view's rows on its whitened axes, with the confounds' effects still in them."""
    scatter = without_confounds(data.summary().scatter(), confounds)[0]
    means, columns = scatter.marginals.means, used_columns(scatter.marginals)
    scatter = on_columns(scatter, columns)
    require_dense_room(scatter.marginals.widths, len(data), 0)
    whitened = []
    for side, mean, own, spectrum, k in zip(
        (0, 1), means, columns, *dense.decompose(scatter, ridges, scale), strict=True
    ):
        blocks = (
            Centered.about([rows.views[side]], mean).restricted(own) for rows in data.chunks()
        )
        scores = np.vstack(list(map(spectrum.reduce, blocks)))
        gains, first = dense.relative_gains(spectrum, k)
        ridge = 1 - spectrum.values / (spectrum.values + k)
        whitened.append(View(scores * gains / np.sqrt(spectrum.values), first**2, ridge))
    return whitened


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
