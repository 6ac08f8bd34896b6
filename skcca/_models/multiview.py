"""The maps that serve a model of several views, and the consensus of those that a row has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._core.column_stats import SampleCount
from .._core.linalg import Array, Matrix, column_dot, inverse_root, whitener
from .._core.matrices import filled, to_dense
from .._core.projection import Projection
from .alignment import Alignment
from .lda import Discriminant


class Readout(NamedTuple):
    """For rows with certain views: the consensus, its covariance, and any y's covariance with it.

    ``mixing`` takes the scores of all of X's views, side by side, to the consensus.
    """

    mixing: Array
    covariance: Array
    cross: Array


@dataclass(frozen=True)
class MultiviewModel:
    """The maps of X's views and then of any y, each to scores of unit variance.

    ``mixes`` has each view's part in the eigenvectors. ``gram`` is the covariance of all the
    scores, side by side, and ``y_cross`` that of y's columns with those of X's views.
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
    _readouts: dict[bytes, Readout] = field(default_factory=dict, init=False, compare=False)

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
        mixings = np.split(self.readout(np.ones(self.n_in_x, bool)).mixing, self.n_in_x)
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
        return self._by_pattern(rows, lambda readout, consensus: consensus)

    def predict(self, rows: Matrix) -> Array:
        """Return the least squares of y on that consensus."""
        y = self.projections[-1]

        def expected(readout: Readout, consensus: Array) -> Array:
            return y.widen(slopes_of(readout.cross, readout.covariance) @ consensus.T).T + y.mean

        return self._by_pattern(rows, expected)

    def decision_function(self, rows: Matrix) -> Array:
        """Return its discriminant analysis, if y is one-hot."""
        y, biased = self.projections[-1], self.samples.dof / self.samples.weight

        def decide(readout: Readout, consensus: Array) -> Array:
            cross = y.widen(biased * readout.cross)
            return Discriminant.of(biased * readout.covariance, cross, y.mean)(consensus)

        return self._by_pattern(rows, decide)

    def readout(self, present: Array) -> Readout:
        """Return what holds for rows that have some of X's views."""
        if (key := present.tobytes()) not in self._readouts:
            size = self.n_in_x * self.mixes.shape[1]
            mixes, gram = self.mixes[: self.n_in_x] * present[:, None], self.gram[:size, :size]
            mixing = np.vstack(list(map(np.diag, mixes)))
            mixing *= inverse_root(column_dot(mixing, gram @ mixing))
            self._readouts[key] = Readout(mixing, mixing.T @ gram @ mixing, self.y_cross @ mixing)
        return self._readouts[key]

    def _projected(self, view: int, rows: Matrix) -> Array:
        return self.projections[view](rows) + self.confounds_part(view, rows)

    def _by_pattern(self, rows: Matrix, finish: Callable[[Readout, Array], Array]) -> Array:
        if (complete := filled(rows)) is rows:
            return finish(self.readout(np.ones(self.n_in_x, bool)), self.whole(rows))
        patterns, codes = np.unique(self.present(rows), axis=0, return_inverse=True)
        codes = codes.ravel()
        scores = np.hstack([self._projected(view, complete) for view in range(self.n_in_x)])
        parts = [
            finish(readout, scores[codes == code] @ readout.mixing)
            for code, readout in enumerate(map(self.readout, patterns))
        ]
        return np.concatenate(parts)[np.argsort(np.argsort(codes, kind="stable"))]


def slopes_of(cross: Array, covariance: Array) -> Array:
    """Return the least squares on some scores, given the covariance with them and their own."""
    white = whitener(covariance)
    return cross @ white @ white.T
