"""Telling which new rows are unlike those that trained a model, by their ridge leverage.

``doc/methods/inference.rst`` has the formulas.
"""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from .._core.centered import Centered
from .._core.linalg import EPS, Array
from .._core.spectrum import view_spectrum
from .._inputs.arrays import PairedData
from .._inputs.reading import weighted
from .._inspection import confounds_of, final_step, ridge_scales
from .._ridge.solve import Prepared, View, require_dense_room
from ..metrics._correlation import confound_basis
from ._utils import frame

#: The ridge is held within this factor of the largest eigenvalue, so that leverages stay finite.
_WIDEST_RATIO = 1e10


@dataclass(frozen=True, eq=False)
class NoveltyResult:
    """The result of :func:`novelty_test`.

    Attributes
    ----------
    leverage : ndarray of shape (n_samples,)
        Each row's squared Mahalanobis distance from the training mean, in the training scatter plus
        the ridge.
    p_value : ndarray of shape (n_samples,)
        The chance of so high a leverage, for a row that is like the training rows.
    """

    leverage: Array
    p_value: Array

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row for each row that was tested."""
        return frame(asdict(self), numbered=False)


def novelty_test(model: Any, X_train: Any, X: Any) -> NoveltyResult:
    """Test whether each row of X is like the training rows, so that the model can be trusted.

    A row's leverage at the model's ridge is high if it lies far out along the usual directions, as
    Hotelling's T-squared measures, or off them, as the residual Q does. Its rank among the training
    rows' leave-one-out leverages is a conformal p-value, which assumes no distribution.

    Parameters
    ----------
    model : estimator
        A fitted linear CCA estimator of two views, or a pipeline or search that ends in one. Its
        confounds are regressed out of the rows first.
    X_train : array-like or sparse matrix of shape (n_training_samples, n_features)
        The rows that it was fitted on, or a random sample of them. The smallest possible p-value is
        ``1 / (n_training_samples + 1)``.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The new rows.

    Returns
    -------
    result : NoveltyResult
        A leverage and a p-value for each row of X.

    Examples
    --------
    >>> from skcca import CanonicalRidge
    >>> from skcca.datasets import make_paired_views
    >>> from skcca.stats import novelty_test
    >>> X, y = make_paired_views(199, 8, 4, random_state=0)
    >>> novelty_test(CanonicalRidge().fit(X, y), X, 10 * X[:2]).p_value
    array([0.005, 0.005])
    """
    step, X_train, _ = final_step(model, X_train)
    if not hasattr(type(step), "k1_") or not hasattr(type(step), "x_loadings_"):
        raise TypeError(
            "model must be one of skcca's linear estimators of two views, such as CanonicalRidge, "
            f"or a Pipeline or search that ends in one; got {type(step).__name__}."
        )
    known, new = (weighted((step._read_x(v),), None) for v in (X_train, final_step(model, X)[1]))
    confounds, whole = confounds_of(step), [View("X", 0, np.arange(known.widths[0]))]
    prepared = Prepared.of(known.statistics().scatter(), ridge_scales(step)[:1], confounds, whole)
    if not prepared.scatter.marginals.diagonals[0].any():
        raise ValueError("X_train is constant in every column. Give the model's training rows.")
    require_dense_room(prepared.scatter.marginals.widths, len(known), 0)
    spectrum = view_spectrum(prepared.scatter, 0, step.k1_ or None)
    values = spectrum.values
    k = np.clip(step.k1_, values[0] / _WIDEST_RATIO, values[0] * _WIDEST_RATIO)

    def squares(data: PairedData) -> tuple[Array, Array]:
        """Return the rows' squared coordinates on the axes, and their squared lengths."""
        on_axes, lengths = [], []
        for chunk in data.densified().chunks():
            rows = chunk.views[0] - prepared.means[0]
            if regression := prepared.regression:
                rows -= rows[:, regression.columns] @ regression.slopes[0].T
            rows = rows[:, prepared.columns[0]]
            on_axes.append(spectrum.reduce(Centered(rows, np.zeros(rows.shape[1]))))
            lengths.append(np.square(rows) @ spectrum.unit**2)
        return np.square(np.vstack(on_axes)), np.concatenate(lengths)

    on_axes, lengths = squares(new)
    off_axes = (lengths - on_axes.sum(axis=1)).clip(0.0) * (len(values) < spectrum.unit.size)
    leverage = on_axes @ (1 / (values + k)) + off_axes / k

    # Leaving a row out divides its leverage by what the mean and the confounds leave of 1, and by
    # what the ridge's fit then leaves. The latter is summed from its parts, as it may be tiny.
    on_axes = squares(known)[0]
    free = 1 - (1 + np.square(confound_basis(known, confounds)).sum(axis=1)) / len(known)
    is_saturated = len(values) >= prepared.scatter.marginals.samples.n_rows - 1
    left = (free - on_axes @ (1 / values)).clip(0.0) * (not is_saturated)
    left += on_axes @ (k / (values + k) / values)
    left_out = np.sort(on_axes @ (1 / (values + k)) / np.maximum(free * left, EPS**2))
    n_higher = len(left_out) - np.searchsorted(left_out, leverage * (1 - EPS**0.5))
    return NoveltyResult(leverage, (n_higher + 1) / (len(left_out) + 1))
