"""The exact start of a stream whose metrics are full: it keeps the cross-covariance as well."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..._core.linalg import Array, leading_svd, reciprocal
from .metric import FullMetric, ViewBlock, cross_products
from .step import NULL_VALUE, SketchView, best_pairs

#: Blocks in the Krylov space. They cut an error a hundredfold where values are 1% apart.
_KRYLOV_DEPTH = 10


def accumulated(
    views: Sequence[SketchView], cross: Array, blocks: Sequence[ViewBlock]
) -> tuple[tuple[SketchView, ...], Array]:
    """Add every row of a block to both metrics and to the cross-covariance."""
    x, y = blocks
    moved = tuple(
        replace(view, metric=full_metric(view).with_rows(block.rows, block.weights, block.share))
        for view, block in zip(views, blocks, strict=True)
    )
    return moved, (1 - x.share) * cross + cross_products(x.rows, y.rows, x.share * x.weights)


def exact_pairs(
    views: Sequence[SketchView],
    cross: Array,
    variances: Sequence[Array],
    penalties: Sequence[Array],
    rng: np.random.Generator,
) -> tuple[tuple[SketchView, ...], Array]:
    """Return the leading singular pairs of the whitened cross-covariance, as a sketch."""
    x, y = map(FullMetric.renewed, map(full_metric, views), variances, penalties)
    m = views[0].weights.shape[1]
    values, right = _block_krylov(x.whitener, cross, y.whitener, m, rng)
    # The metrics' inverses leave out directions beyond the rank, which their whiteners do not.
    inverse = reciprocal(values * (values > NULL_VALUE * values[0]))
    x_basis = x.inverse(variances[0], penalties[0])(cross @ (y.whitener.T @ right)) * inverse
    y_basis = y.inverse(variances[1], penalties[1])(cross.T @ x_basis) * inverse

    bases, covariances = (x_basis, y_basis), (x.covariance @ x_basis, y.covariance @ y_basis)
    parts = list(zip(bases, covariances, penalties, strict=True))
    grams = [basis.T @ (image + penalty[:, None] * basis) for basis, image, penalty in parts]
    mixes, values = best_pairs(grams, x_basis.T @ cross @ y_basis, m)
    return tuple(
        SketchView(view.columns, basis @ mix, image @ mix, penalty, metric)
        for view, (basis, image, penalty), mix, metric in zip(
            views, parts, mixes, (x, y), strict=True
        )
    ), values


def _block_krylov(
    x_white: Array, cross: Array, y_white: Array, m: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return ``m`` singular values and right vectors (Musco and Musco, 2015)."""
    if min(cross.shape) <= _KRYLOV_DEPTH * m:
        return leading_svd(x_white @ cross @ y_white.T, m)[1:]
    blocks, images = list[Array](), []
    new = y_white @ (cross.T @ (x_white.T @ rng.standard_normal((len(cross), m))))
    for _ in range(_KRYLOV_DEPTH):
        known = np.hstack([new[:, :0], *blocks])
        for _ in range(2):  # the second round removes what rounding left of the known blocks
            new = np.linalg.qr(new - known @ (known.T @ new))[0]
        blocks.append(new)
        images.append(x_white @ (cross @ (y_white.T @ blocks[-1])))
        new = y_white @ (cross.T @ (x_white.T @ images[-1]))
    _, values, right = leading_svd(np.hstack(images), m)
    return values, np.hstack(blocks) @ right


def full_metric(view: SketchView) -> FullMetric:
    """Return the metric of a view that is in an exact start."""
    assert isinstance(view.metric, FullMetric)
    return view.metric
