"""The maps that serve a model of several views, and the consensus of those that a row has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from .._core.column_stats import SampleCount
from .._core.linalg import Array, Matrix, column_dot, inverse_root, whitener
from .._core.matrices import filled, to_dense
from .._core.projection import Projection
from .alignment import Alignment
from .lda import Discriminant
from .protocol import Lazy, RowMap
from .readout import Stack

#: A model remembers its maps for this many sets of views that rows may have.
_MOST_PATTERNS = 32
#: Given which of X's views are present, returns a map of the scores of them all.
_Maker = Callable[["MultiviewModel", Array], RowMap]


class ViewsReadout(Protocol):
    """The maps to y from some scores of X, for rows that have the views that are ``present``."""

    @property
    def projections(self) -> tuple[Projection, ...]:
        """What gives those scores, which stand side by side."""

    def slopes(self, present: Array) -> Array:
        """Return y's slopes on the scores."""

    def discriminant(self, present: Array, y: Projection) -> Discriminant:
        """Return the scores' classifier, for a one-hot ``y``."""


@dataclass(frozen=True)
class StackedReadout:
    """A stack of regressions, each of which ``needs`` the views that its row marks."""

    projections: tuple[Projection, ...]
    needs: Array
    stack: Stack
    temperature: float

    def slopes(self, present: Array) -> Array:
        """See :class:`ViewsReadout`."""
        return self.stack.slopes(self._available(present))

    def discriminant(self, present: Array, y: Projection) -> Discriminant:
        """See :class:`ViewsReadout`."""
        found = self.stack.discriminants(self._available(present), y)[0]
        return found.tempered(self.temperature)

    def _available(self, present: Array) -> Array:
        return np.asarray((self.needs <= present).all(axis=1))


@dataclass(frozen=True)
class MultiviewModel:
    """The maps of X's views and then of any y, each to scores of unit variance.

    ``mixes`` has each view's part in the eigenvectors. ``gram`` is the covariance of all the
    scores, side by side, and ``y_cross`` that of y's columns with those of X's views.

    y is predicted by the ``left_out`` readout, or else from the consensus of those scores.
    ``readouts`` holds the alternatives for that field.
    """

    projections: tuple[Projection, ...]
    first_columns: Array
    confounds: Array
    confound_weights: tuple[Array, ...]
    mixes: Array
    gram: Array
    y_cross: Array
    samples: SampleCount
    alignment: Alignment | None = None
    left_out: Lazy[ViewsReadout] | None = None
    readouts: Mapping[str, Lazy[ViewsReadout] | None] = field(default_factory=dict)
    _maps: dict[object, RowMap] = field(default_factory=dict, init=False, compare=False)
    _variants: dict[str, "MultiviewModel"] = field(default_factory=dict, init=False, compare=False)

    def variant(self, readout: str) -> "MultiviewModel":
        """Return this model with one of its readouts."""
        if readout not in self._variants:
            left_out = self.readouts.get(readout, self.left_out)
            self._variants[readout] = replace(self, left_out=left_out)
        return self._variants[readout]

    @property
    def n_in_x(self) -> int:
        """The number of views in X."""
        return len(self.first_columns)

    @property
    def width(self) -> int:
        """The number of scores reported."""
        return (self.alignment.rotation if self.alignment else self.mixes).shape[1]

    @property
    def means(self) -> tuple[Array, ...]:
        """The rows of X and any y whose reported scores are 0."""
        if self.alignment:
            return self.alignment.origins
        return tuple(view.mean for view in (self.projections[0], *self.projections[self.n_in_x :]))

    @property
    def reported(self) -> "MultiviewModel":
        """The maps of the reported scores before their rotation, which start at other origins."""
        return self._shifted if self.alignment else self

    @cached_property
    def _shifted(self) -> "MultiviewModel":
        projections = tuple(
            replace(projection, mean=self.means[view >= self.n_in_x])
            for view, projection in enumerate(self.projections)
        )
        return replace(self, projections=projections, alignment=None)

    @cached_property
    def scorer(self) -> Projection:
        """The map to the reported consensus of rows that have every view."""
        rotation = self.alignment.rotation if self.alignment else None
        return replace(self.reported.whole, mixing=rotation)

    def linear_scores(self, views: Sequence[Matrix]) -> list[Array]:
        """See :class:`CompactModel`."""
        return list(map(self.rotated, self.reported.all_scores(views)))

    def rotated(self, scores: Array) -> Array:
        """Take what ``reported`` gives into the axes of any earlier model."""
        return scores @ self.alignment.rotation if self.alignment else scores

    def present(self, rows: Matrix) -> Array:
        """Tell which of X's views each row has."""
        return ~np.isnan(to_dense(rows[:, self.first_columns]))

    def scores(self, view: int, rows: Matrix) -> Array:
        """Return one of X's views' scores, which are NaN for a row that lacks it."""
        scores = self._projected(view, filled(rows))
        scores[~self.present(rows)[:, view]] = np.nan
        return scores

    def all_scores(self, views: Sequence[Matrix]) -> list[Array]:
        """Return each view's scores, for paired rows of X and any y."""
        x, *rest = views
        in_x = [self.scores(view, x) for view in range(self.n_in_x)]
        return in_x + [self.projections[-1](y) + self.confounds_part(-1, x) for y in rest]

    def confounds_part(self, view: int, rows: Matrix) -> Array:
        """Return what the confounds in some rows of X add to a view's scores."""
        weights = self.confound_weights[view]
        if not self.confounds.size:
            return np.zeros((rows.shape[0], weights.shape[1]))
        return Projection(self.projections[0].mean, weights, self.confounds)(rows)

    @cached_property
    def whole(self) -> Projection:
        """The map to the consensus of rows that have every view."""
        mixings = np.split(self.mixing(np.ones(self.n_in_x, bool))[0], self.n_in_x)
        shares, views = list(map(np.diag, mixings)), self.projections[: self.n_in_x]
        columns = np.concatenate([*(np.asarray(view.columns) for view in views), self.confounds])
        weights = np.vstack([
            *(view.weights * share for view, share in zip(views, shares, strict=True)),
            np.sum(list(map(np.multiply, self.confound_weights, shares)), axis=0),
        ])  # fmt: skip
        order, mean = np.argsort(columns), views[0].mean
        return Projection(mean, weights[order], columns[order] if len(order) < len(mean) else None)

    def consensus(self, rows: Matrix) -> Array:
        """Return the consensus of the views that each row has."""
        if filled(rows) is rows:
            return self.whole(rows)
        return self._by_pattern(rows, MultiviewModel._consensus)

    def predict(self, rows: Matrix) -> Array:
        """Return the expected y, given the views that each row has."""
        return self._by_pattern(rows, MultiviewModel._regression, self.left_out)

    def decision_function(self, rows: Matrix) -> Array:
        """Return their discriminant analysis, if y is one-hot."""
        return self._by_pattern(rows, MultiviewModel._discriminant, self.left_out)

    def mixing(self, present: Array) -> tuple[Array, Array]:
        """Return the map from all of X's scores to some views' consensus, and its covariance."""
        size = self.n_in_x * self.mixes.shape[1]
        mixes, gram = self.mixes[: self.n_in_x] * present[:, None], self.gram[:size, :size]
        mixing = np.vstack(list(map(np.diag, mixes)))
        mixing *= inverse_root(column_dot(mixing, gram @ mixing))
        return mixing, mixing.T @ gram @ mixing

    def _consensus(self, present: Array) -> RowMap:
        mixing = self.mixing(present)[0]
        return lambda scores: scores @ mixing

    def _regression(self, present: Array) -> RowMap:
        y = self.projections[-1]
        if self.left_out:
            slopes = self.left_out.get().slopes(present)
        else:
            mixing, covariance = self.mixing(present)
            slopes = slopes_of(self.y_cross @ mixing, covariance) @ mixing.T
        return lambda scores: y.widen(slopes @ scores.T).T + y.mean

    def _discriminant(self, present: Array) -> RowMap:
        y, biased = self.projections[-1], self.samples.dof / self.samples.weight
        if self.left_out:
            return self.left_out.get().discriminant(present, y)
        mixing, covariance = self.mixing(present)
        found = Discriminant.of(
            biased * covariance, y.widen(biased * self.y_cross @ mixing), y.mean
        )
        return replace(found, slopes=mixing @ found.slopes)

    def _map(self, make: _Maker, present: Array) -> RowMap:
        if (found := self._maps.get(key := (make, present.tobytes()))) is None:
            if len(self._maps) >= _MOST_PATTERNS:
                self._maps.clear()
            found = self._maps[key] = make(self, present)
        return found

    def _by_pattern(
        self, rows: Matrix, make: _Maker, readout: Lazy[ViewsReadout] | None = None
    ) -> Array:
        complete = filled(rows)
        own = (partial(self._projected, view) for view in range(self.n_in_x))
        scores = np.hstack(
            [project(complete) for project in (readout.get().projections if readout else own)]
        )
        if complete is rows:
            return self._map(make, np.ones(self.n_in_x, bool))(scores)
        patterns, codes = np.unique(self.present(rows), axis=0, return_inverse=True)
        codes = codes.ravel()
        parts = [
            self._map(make, pattern)(scores[codes == code]) for code, pattern in enumerate(patterns)
        ]
        return np.concatenate(parts)[np.argsort(np.argsort(codes, kind="stable"))]

    def _projected(self, view: int, rows: Matrix) -> Array:
        return self.projections[view](rows) + self.confounds_part(view, rows)


def slopes_of(cross: Array, covariance: Array) -> Array:
    """Return the least squares on some scores, given the covariance with them and their own."""
    white = whitener(covariance)
    return cross @ white @ white.T
