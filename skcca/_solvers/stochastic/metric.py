"""The Riemannian metric of the preconditioned solver: an online PCA of one view."""

from dataclasses import dataclass

import numpy as np

from ..._core.linalg import Array, eigenpairs, inverse_root, pad_columns
from ..._core.records import stored_as
from .stream import StochasticBatch, ViewBatch

#: A column's spread includes this share of its largest squared deviation. That limits the
#: leverage of rarely non-zero columns, and unlike a variance floor it has no unit.
_PEAK_SHARE = 0.003
#: Nor may its spread fall far below its size in the block at hand.
BLOCK_SHARE = 0.3
#: The PCA's rank is this many times the weights' columns, and at least the second number.
_RANK_PER_COLUMN, _LEAST_RANK = 4, 32
#: To keep its basis within this many values, a wide view's may fall to the second multiple.
_BASIS_VALUES, _LEAST_RANK_PER_COLUMN = 2**22, 2
#: Power steps on the first block, whose basis starts at random.
_START_POWER_STEPS = 3
#: The curvature added while there are at most so many rows for each direction of the PCA.
#: With more, it falls as the square of their number.
_FEW_ROWS_CURVATURE, _FEW_ROWS_PER_DIRECTION = 0.25, 2
#: Keeps the metric invertible when a view's rank is below the PCA's.
_LEAST_CURVATURE = 1e-10
#: A random direction with a smaller squared length outside the basis is rounding error.
_NEW_DIRECTION_CUTOFF = 1e-8


@stored_as("metric")
@dataclass(frozen=True)
class PcaMetric:
    """Leading eigenpairs of a standardised view's covariance, from rows of total ``weight``."""

    basis: Array
    spectrum: Array
    weight: float

    def solve(self, gradient: Array, scale: Array, extra_curvature: float) -> Array:
        """Apply the inverse metric to a gradient in the input's units.

        Directions outside the PCA get its smallest eigenvalue plus ``extra_curvature``.
        This also runs on PyTorch tensors.
        """
        level = self.spectrum[-1] + extra_curvature + _LEAST_CURVATURE
        correction = 1 / self.spectrum.clip(min=level) - 1 / level
        direction = scale[:, None] * gradient
        inside = correction[:, None] * (self.basis.T @ direction)
        direction /= level
        direction += self.basis @ inside
        direction *= scale[:, None]
        return direction


def column_scale(view: ViewBatch) -> Array:
    """Return the factors that standardise a view; constant columns get 0."""
    variance = view.columns.variance
    spread = np.maximum(variance, BLOCK_SHARE * view.mean_square) + _PEAK_SHARE * view.columns.peak
    return inverse_root((view.ridge.gain * spread + view.ridge.penalty) * (variance > 0))


def sampling_curvature(
    metric: PcaMetric, view: ViewBatch, scale: Array, batch: StochasticBatch
) -> float:
    """Return the curvature that sampling adds to the directions outside the PCA.

    A block of b rows packs the variance left out of the PCA into b directions, and a PCA
    of few rows underestimates its smallest eigenvalues.
    """
    left_out = view.ridge.gain * (view.columns.variance @ scale**2) - metric.spectrum.sum()
    few_rows = min(_FEW_ROWS_PER_DIRECTION * len(metric.spectrum) / batch.tally.effective_rows, 1.0)
    return float(max(left_out, 0.0) * (batch.weights**2).sum() + few_rows**2 * _FEW_ROWS_CURVATURE)


def start_metric(
    view: ViewBatch, scale: Array, batch: StochasticBatch, n_columns: int, rng: np.random.Generator
) -> PcaMetric:
    """Find the first block's principal subspace by a few power steps."""
    width = len(scale)
    wanted = max(_RANK_PER_COLUMN * n_columns, _LEAST_RANK)
    affordable = max(_LEAST_RANK_PER_COLUMN * n_columns, _BASIS_VALUES // width)
    rank = min(width, wanted, affordable)
    metric = PcaMetric(np.zeros((width, rank)), np.zeros(rank), 0.0)
    for _ in range(_START_POWER_STEPS):
        metric = update_metric(
            PcaMetric(metric.basis, metric.spectrum, 0.0), view, scale, batch, rng
        )
    return metric


def update_metric(
    metric: PcaMetric,
    view: ViewBatch,
    scale: Array,
    batch: StochasticBatch,
    rng: np.random.Generator,
) -> PcaMetric:
    """Take one block power step on a mixture of the old PCA and the block's covariance."""
    basis, rank = metric.basis, len(metric.spectrum)
    if (n_empty := int((metric.spectrum == 0).sum())) > 0:
        basis = basis.copy()
        fresh = rng.standard_normal((len(scale), n_empty)) * (scale > 0)[:, None]
        fresh -= basis @ (basis.T @ fresh)
        values, vectors = eigenpairs(fresh.T @ fresh, _NEW_DIRECTION_CUTOFF)
        if values.max(initial=0.0) > _NEW_DIRECTION_CUTOFF:
            basis[:, rank - n_empty :] = pad_columns(fresh @ (vectors / np.sqrt(values)), n_empty)

    new_weight = batch.share * batch.tally.weight
    weight = min(metric.weight + new_weight, batch.tally.weight)
    # With this rate, row t counts in proportion to t.
    rate = 2 * new_weight / (weight + new_weight)
    scores = view.rows.dot(scale[:, None] * basis)
    image = view.rows.tdot(batch.weights * scores)
    image *= (rate * view.ridge.gain * scale)[:, None]
    image += basis * ((1 - rate) * metric.spectrum)
    if view.ridge.share > 0:
        image += basis * (rate * view.ridge.penalty * scale**2)[:, None]

    values, vectors = eigenpairs(image.T @ image)
    spectrum = np.sqrt(values)
    return PcaMetric(
        image @ pad_columns(vectors / spectrum, rank), pad_columns(spectrum, rank), weight
    )
