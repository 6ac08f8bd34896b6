"""Fitting an estimator on one resample of the rows, and comparing it with the original fit."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone

from .._core.linalg import Array, pad_columns
from .._inputs.folds import scorable
from .._inputs.pairs import PairedData
from .._inspection import (
    confounds_of,
    feature_names,
    paired_scores,
    read_as_fitted,
    same_features,
    selects_columns,
    unwrap,
)
from ..metrics._loadings import partial_loadings
from ._correlations import FEWEST_ROWS, correlations, unit_columns
from ._resampling import quietly
from ._study import Study, take

#: A resample that cannot be fitted, as when a view is constant, is drawn again this often at most.
_ATTEMPTS = 20


@dataclass(frozen=True)
class Resampler:
    """A study, its ``reference`` fit and that fit's scores, and the ``units`` to draw whole.

    A pipeline or search has the ``features`` that reach its model, and its searches' ``folds``.
    A bare model has neither, since it takes a resample as weights. A model that chooses columns has
    each view's feature ``names``, as a resample's fit will call them.
    """

    study: Study
    reference: Any
    scores: tuple[Array, Array]
    units: Array
    labels: Array | None
    features: PairedData | None
    folds: dict[str, list[tuple[Array, Array]]]
    names: list[Array]

    @classmethod
    def of(cls, study: Study, reference: Any) -> "Resampler":
        """Do once what all the resamples share."""
        scores = paired_scores(reference, study.X, study.y)
        units = np.arange(len(study)) if study.codes is None else study.codes
        features = None if study.is_bare else read_as_fitted(reference, study.X, study.y)
        folds = {} if study.is_bare else quietly(study.folds)
        plain = study.for_refits()
        names = _names(quietly(lambda: plain.fitted)) if selects_columns(study.model) else []
        return cls(replace(plain), reference, scores, units, study.labels, features, folds, names)

    @property
    def model(self) -> Any:
        """The linear model at the end of the reference."""
        return unwrap(self.reference)[0]

    @property
    def n_units(self) -> int:
        """The number of rows or groups in a resample."""
        return int(self.units.max()) + 1

    def draw(self, rng: np.random.Generator) -> tuple[Array, ...]:
        """Return the correlations out of the bag, NaN if it has too few rows, and both loadings.

        For a model that chooses columns, each view's choice follows.
        The correlations keep the resample's own order, since the reference has seen their rows.
        """
        counts, fitted = self._fitted(rng)
        study, count = self.study, self.scores[0].shape[1]
        rows = scorable(self.labels, np.arange(len(counts)), counts > 0)
        X, y = (
            view if len(rows) == len(counts) else take(view, rows) for view in (study.X, study.y)
        )
        scores = [pad_columns(own[:, :count], count) for own in paired_scores(fitted, X, y)]

        held_out = np.full(count, np.nan)
        if (left_out := counts[rows] == 0).sum() >= FEWEST_ROWS:
            with suppress(ValueError):  # a view is constant on those rows
                held_out = correlations(scores[0][left_out], scores[1][left_out], count)

        pairs = zip(self.scores, scores, strict=True)
        likeness = np.add(*(unit_columns(old[rows]).T @ unit_columns(new) for old, new in pairs))
        places, order = linear_sum_assignment(-abs(likeness))
        signs = np.where(likeness[places, order] < 0, -1.0, 1.0)
        loadings = self._loadings(fitted, [own[counts[rows] > 0] for own in scores], counts)
        matched = [pad_columns(own, count)[:, order] for own in (*loadings, *self._chosen(fitted))]
        return held_out, matched[0] * signs, matched[1] * signs, *matched[2:]

    def _chosen(self, fitted: Any) -> list[Array]:
        """Mark the reference's features that each of a resample's components uses."""
        if not self.names:
            return []
        model = unwrap(fitted)[0]
        marks = [model.x_weights_ != 0, model.y_weights_ != 0]
        marks[0][list(confounds_of(model))] = False
        return list(map(same_features, self.names, _names(fitted), marks))

    def _fitted(self, rng: np.random.Generator) -> tuple[Array, Any]:
        """Return how often each row is drawn, and the estimator that is fitted on those rows."""
        for attempt in range(1, _ATTEMPTS + 1):
            drawn = rng.integers(self.n_units, size=self.n_units)
            counts = np.bincount(drawn, minlength=self.n_units)[self.units]
            try:
                fitted = self._fit(counts)
                break
            except ValueError:
                if attempt == _ATTEMPTS:
                    raise
        return counts, fitted

    def _fit(self, counts: Array) -> Any:
        if self.features is None:
            return self.study.fit(sample_weight=counts)
        # All copies of a row stay in the same fold of a search.
        rows = np.repeat(np.arange(len(counts)), counts)
        settings = {}
        for name, folds in self.folds.items():
            moved = ([np.flatnonzero(np.isin(rows, part)) for part in fold] for fold in folds)
            settings[name] = [(train, test) for train, test in moved if len(test)]
        estimator = clone(self.study.estimator).set_params(**settings)
        return replace(self.study.rows(rows), estimator=estimator).fit()

    def _loadings(self, fitted: Any, scores: list[Array], counts: Array) -> list[Array]:
        """Correlate the reference's features with the scores of the rows that were drawn."""
        if self.features is None:
            return [fitted.x_loadings_, fitted.y_loadings_]
        data = replace(self.features, weights=counts * 1.0).subset(np.arange(len(counts)))
        confounds = confounds_of(self.model)
        return [partial_loadings(data, side, scores[side], confounds)[0] for side in (0, 1)]


def _names(fitted: Any) -> list[Array]:
    model = unwrap(fitted)[0]
    return [
        feature_names(fitted, "X", len(model.x_mean_)),
        feature_names(fitted, "y", len(model.y_mean_)),
    ]
