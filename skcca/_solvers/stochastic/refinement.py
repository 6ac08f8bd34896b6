"""Exact passes that finish a stochastic solution when the rows can be read again.

Each pass solves canonical ridge within the span of the current weights, their
preconditioned gradient and the weights before them, as LOBPCG does for eigenvectors. The
criterion never falls, and there is no step length.
"""

from collections.abc import Callable, Iterator

import numpy as np

from ..._core.linalg import (
    Array,
    canonical_pairs,
    eigenpairs,
    inverse_root,
    pad_columns,
    reciprocal,
)
from .metric import PcaMetric
from .stream import StreamRidge

#: One pass: weights in, each view's covariance with both views' scores and the scores' own out.
ScoreProducts = Callable[[tuple[Array, ...]], tuple[tuple[Array, ...], Array]]
#: An exact gradient has no sampling curvature. This much keeps a singular metric invertible.
_EXTRA_CURVATURE = 1e-6


def refinements(
    weights: tuple[Array, ...],
    products: ScoreProducts,
    ridges: tuple[StreamRidge, ...],
    metrics: tuple[PcaMetric, ...],
    scales: tuple[Array, ...],
) -> Iterator[tuple[tuple[Array, ...], Array, tuple[Array, ...], Array]]:
    """Yield whitened, paired weights, their criterion and their products, pass after pass."""
    m = weights[0].shape[1]
    spans = [[w] for w in weights]
    while True:
        bases = tuple(_orthonormal(span, scale) for span, scale in zip(spans, scales, strict=True))
        covariances, gram = products(bases)
        split = bases[0].shape[1]
        whiteners = []
        plains = gram[:split, :split], gram[split:, split:]
        for basis, ridge, plain in zip(bases, ridges, plains, strict=True):
            values, vectors = eigenpairs(ridge.gram(basis, plain), 1e-12)
            whiteners.append(vectors / np.sqrt(values))
        pairs = canonical_pairs(whiteners[0], gram[:split, split:], whiteners[1])
        x_mix, criterion, y_mix = (pad_columns(part, m) for part in pairs)
        mix = np.block([[x_mix, np.zeros_like(x_mix)], [np.zeros_like(y_mix), y_mix]])
        before, weights = weights, (bases[0] @ x_mix, bases[1] @ y_mix)
        covariances = tuple(covariance @ mix for covariance in covariances)
        del bases
        yield weights, criterion, covariances, mix.T @ gram @ mix

        for side, ridge in enumerate(ridges):
            own, other = np.hsplit(covariances[side], 2)[:: -1 if side else 1]
            gradient = (
                other - (ridge.gain * own + ridge.penalty[:, None] * weights[side]) * criterion
            )
            direction = metrics[side].solve(gradient, scales[side], _EXTRA_CURVATURE)
            spans[side] = [weights[side], direction, before[side]]


def _orthonormal(span: list[Array], scale: Array) -> Array:
    """Return a basis of the joined columns that is orthonormal in standardised units."""
    basis = np.hstack(span)
    basis *= reciprocal(scale)[:, None]
    # Two rounds through the Gram matrix cost less than a QR, and drop dependent columns.
    for _ in range(2):
        gram = basis.T @ basis
        lengths = inverse_root(np.diag(gram))
        values, vectors = eigenpairs(gram * lengths * lengths[:, None], 1e-14)
        basis = basis @ (lengths[:, None] * vectors / np.sqrt(values))
    basis *= scale[:, None]
    return basis
