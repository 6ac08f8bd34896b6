"""What serves a linear estimator of any number of views, and is all that a compact copy keeps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from .._core.centered import Projection, mixed
from .._core.column_stats import SampleCount
from .._core.linalg import Array, Matrix, column_dot, inverse_root, least_squares_slopes
from .._core.matrices import filled, to_dense
from .._core.records import Lazy, stored
from .alignment import Alignment
from .discriminant import Discriminant

#: Takes a block of one view's rows to one row of results for each.
RowMap = Callable[[Matrix], Array]
#: A model remembers its maps for this many sets of views that rows may have.
_MOST_PATTERNS = 32
#: Marks the only view of an X that has one.
ONE_VIEW = np.ones(1, bool)


@stored("confounds")
@dataclass(frozen=True)
class Confounds:
    """Some ``columns`` of X, and the weights with which they enter y's scores once centred."""

    columns: Array
    y_weights: Array


@stored("consensus")
@dataclass(frozen=True)
class Consensus:
    """How the scores of X's views are summed, for rows that may lack some of them.

    ``mixes`` has each view's part in the eigenvectors, and ``gram`` is the covariance of all the
    scores side by side, y's included. A row lacks a view if it has NaN in its ``first_columns``.
    """

    first_columns: Array
    mixes: Array
    gram: Array

    def present(self, rows: Matrix) -> Array:
        """Tell which of X's views each row has."""
        return ~np.isnan(to_dense(rows[:, self.first_columns]))

    def mixing(self, present: Array) -> tuple[Array, Array]:
        """Return the map from all of X's scores to some views' consensus, and its covariance."""
        mixing = np.vstack(list(map(np.diag, self.mixes[: len(present)] * present[:, None])))
        gram = self.gram[: len(mixing), : len(mixing)]
        mixing *= inverse_root(column_dot(mixing, gram @ mixing))
        return mixing, mixing.T @ gram @ mixing


class Readout(Protocol):
    """The maps to y from some scores of X, for rows that have the views that are ``present``."""

    @property
    def projections(self) -> tuple[Projection, ...]:
        """What gives those scores, which stand side by side. If empty, they are the model's own."""

    def slopes(self, present: Array) -> Array:
        """Return y's slopes on the scores."""

    def discriminant(self, present: Array, y: Projection) -> Discriminant:
        """Return the scores' classifier, for a one-hot ``y``."""


@stored("fixed readout")
@dataclass(frozen=True)
class FixedReadout:
    """The :class:`Readout` of an X that is one view. A compact copy may keep only one part."""

    y_slopes: Array | None
    classifier: Discriminant | None
    projections = ()

    def slopes(self, present: Array) -> Array:
        assert self.y_slopes is not None
        return self.y_slopes

    def discriminant(self, present: Array, y: Projection) -> Discriminant:
        assert self.classifier is not None
        return self.classifier


@stored("consensus readout")
@dataclass(frozen=True)
class ConsensusReadout:
    """A :class:`Readout` of the training rows' consensus, given y's covariance with X's scores."""

    consensus: Consensus
    y_cross: Array
    samples: SampleCount
    projections = ()

    def slopes(self, present: Array) -> Array:
        mixing, covariance = self.consensus.mixing(present)
        return least_squares_slopes(self.y_cross @ mixing, covariance) @ mixing.T

    def discriminant(self, present: Array, y: Projection) -> Discriminant:
        mixing, covariance = self.consensus.mixing(present)
        biased = self.samples.dof / self.samples.weight
        cross = y.widen(biased * self.y_cross @ mixing)
        found = Discriminant.of(biased * covariance, cross, y.mean)
        return replace(found, slopes=mixing @ found.slopes)


@stored("linear model")
@dataclass(frozen=True)
class LinearModel:
    """The ``projections`` of X's views and then of any y, each to scores of unit variance.

    Those of X subtract any confounds themselves. X is one view, unless there is a ``consensus``.
    The reported scores are multiplied by each view's ``factors``, if there are any, and aligned.
    A probabilistic model also has a ``likelihood``.
    """

    projections: tuple[Projection, ...]
    correlations: Array
    confounds: Confounds | None
    consensus: Consensus | None
    readout: Lazy[Readout] | None
    factors: tuple[Array, ...] = ()
    alignment: Alignment | None = None
    likelihood: Any = None
    _maps: dict[object, RowMap] = field(default_factory=dict, init=False, compare=False)

    @property
    def n_in_x(self) -> int:
        """The number of views in X."""
        return len(self.consensus.first_columns) if self.consensus else 1

    @property
    def width(self) -> int:
        """The number of scores reported."""
        return self.alignment.rotation.shape[1] if self.alignment else len(self.correlations)

    @property
    def means(self) -> tuple[Array, ...]:
        """The rows of X and any y whose reported scores are 0."""
        if self.alignment:
            return self.alignment.origins
        return tuple(view.mean for view in self.projections[self.n_in_x - 1 :])

    @cached_property
    def scorers(self) -> tuple[Projection, ...]:
        """The maps from each view to its reported scores."""
        if not (self.factors or self.alignment):
            return self.projections
        return tuple(
            replace(projection, mean=self.means[view >= self.n_in_x], mixing=self._mixing(view))
            for view, projection in enumerate(self.projections)
        )

    @cached_property
    def confound_scorer(self) -> Projection | None:
        """The map from X to what its confounds add to y's reported scores, if it has any."""
        if (found := self.confounds) is None:
            return None
        return Projection(self.means[0], found.y_weights, found.columns, self._mixing(-1))

    @cached_property
    def constant_confounds(self) -> Array:
        """The positions of the confounds whose effects training could not learn."""
        if (found := self.confounds) is None:
            return np.zeros(0, int)
        in_x = (view.widen(view.weights)[found.columns] for view in self.projections[: self.n_in_x])
        return found.columns[~np.hstack([*in_x, found.y_weights]).any(axis=1)]

    def x_scores(self, view: int, rows: Matrix) -> Array:
        """Return one of X's views' reported scores, which are NaN for a row that lacks it."""
        if self.consensus is None:
            return self.scorers[view](rows)
        scores = self.scorers[view](filled(rows))
        scores[~self.consensus.present(rows)[:, view]] = np.nan
        return scores

    def linear_scores(self, views: Sequence[Matrix]) -> list[Array]:
        """Return each view's reported scores, for paired rows of X and any y."""
        (x, *rest), confounds = views, self.confound_scorer
        in_x = [self.x_scores(view, x) for view in range(self.n_in_x)]
        return in_x + [self.scorers[-1](y) + (confounds(x) if confounds else 0) for y in rest]

    def canonical_scores(self, views: Sequence[Matrix]) -> list[Array]:
        """Return those scores before any weighting or alignment."""
        return replace(self, factors=(), alignment=None).linear_scores(views)

    @cached_property
    def consensus_scorer(self) -> Projection:
        """The map to the reported consensus of rows that have every view."""
        assert self.consensus is not None
        views, mean = self.projections[: self.n_in_x], self.means[0]
        mixings = np.split(self.consensus.mixing(np.ones(len(views), bool))[0], len(views))
        places = [np.arange(len(mean)) if view.columns is None else view.columns for view in views]
        columns = np.unique(np.concatenate(places))
        weights = np.zeros((len(columns), len(self.correlations)))
        for view, kept, mixing in zip(views, places, mixings, strict=True):
            weights[columns.searchsorted(kept)] += view.weights * mixing.diagonal()
        return Projection(
            mean, weights, columns if len(columns) < len(mean) else None, self._mixing(0)
        )

    def consensus_scores(self, rows: Matrix) -> Array:
        """Return the reported consensus of the views that each row has."""
        if filled(rows) is rows:
            return self.consensus_scorer(rows)
        unrotated = [replace(view, mixing=None) for view in self.scorers[: self.n_in_x]]
        return self._by_pattern(rows, unrotated, LinearModel._consensus)

    def predict(self, rows: Matrix) -> Array:
        """Return the expected y, given the views that each row has."""
        return self._by_pattern(rows, self._readout.projections, LinearModel._regression)

    def decision_function(self, rows: Matrix) -> Array:
        """Return each class's log probability, up to a constant, if y is one-hot."""
        return self._by_pattern(rows, self._readout.projections, LinearModel._discriminant)

    def coefficients(self, of_classes: bool) -> Array:
        """Return the slopes of ``predict``, or of ``decision_function``, for two views."""
        x, y = self.projections
        if of_classes:
            return x.widen(x.weights @ self._readout.discriminant(ONE_VIEW, y).slopes).T
        return y.widen(self._readout.slopes(ONE_VIEW)) @ x.widen(x.weights).T

    @property
    def _readout(self) -> Readout:
        assert self.readout is not None
        return self.readout.get()

    def _mixing(self, view: int) -> Array | None:
        """Return what takes a view's scores to the reported ones: a matrix, or a factor each."""
        factors = self.factors[view] if self.factors else None
        if self.alignment is None:
            return factors
        rotation = self.alignment.rotation
        return rotation if factors is None else factors[:, None] * rotation

    def _consensus(self, present: Array) -> RowMap:
        assert self.consensus is not None
        mixing = mixed(self.consensus.mixing(present)[0], self._mixing(0))
        return lambda scores: scores @ mixing

    def _regression(self, present: Array) -> RowMap:
        y, slopes = self.projections[-1], self._readout.slopes(present)
        return lambda scores: y.widen(slopes @ scores.T).T + y.mean

    def _discriminant(self, present: Array) -> RowMap:
        return self._readout.discriminant(present, self.projections[-1])

    def _by_pattern(
        self, rows: Matrix, views: Sequence[Projection], make: Callable[[Any, Array], RowMap]
    ) -> Array:
        """Score rows by some ``views``, and apply the map that suits the views that a row has."""

        def map_for(present: Array) -> RowMap:
            if (found := self._maps.get(key := (make, present.tobytes()))) is None:
                if len(self._maps) >= _MOST_PATTERNS:
                    self._maps.clear()
                found = self._maps[key] = make(self, present)
            return found

        if self.consensus is None:
            return map_for(ONE_VIEW)(self.projections[0](rows))
        complete = filled(rows)
        scores = np.hstack([view(complete) for view in views or self.projections[: self.n_in_x]])
        if complete is rows:
            return map_for(np.ones(self.n_in_x, bool))(scores)
        patterns, codes = np.unique(self.consensus.present(rows), axis=0, return_inverse=True)
        codes = codes.ravel()
        parts = [map_for(pattern)(scores[codes == code]) for code, pattern in enumerate(patterns)]
        return np.concatenate(parts)[np.argsort(np.argsort(codes, kind="stable"))]
