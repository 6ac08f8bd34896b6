"""The correlation of paired scores, which is every CCA estimator's ``score``."""

import numpy as np

from .._core.columns import without_rounding_noise
from .._core.linalg import Array, inverse_root


def paired_correlations(a: Array, b: Array, weights: Array | None = None) -> Array:
    """Return the correlation of each column of ``a`` with the same column of ``b``.

    A constant column, such as a component beyond the rank, gives 0. It is an error if
    that would be the whole answer.
    """
    weights = np.full(len(a), 1 / len(a)) if weights is None else weights / weights.sum()
    if len(a) < 2:
        raise ValueError(
            "A correlation needs at least 2 rows with positive weight; got 1 sample. For "
            "leave-one-out, use CanonicalRidgeCV, which pools the held-out scores."
        )
    standard = []
    for name, scores in (("X", a), ("y", b)):
        centred = scores - scores[0]
        centred -= weights @ centred
        variance = without_rounding_noise(weights @ centred**2, 16 * scores[0], 1.0)
        if not variance.any():
            raise ValueError(
                f"The scores of {name} are constant on these rows, so their correlation is "
                "undefined. Give rows that vary: shuffle the folds, or for labels use "
                "StratifiedKFold."
            )
        standard.append(centred * inverse_root(variance))
    return np.clip(weights @ (standard[0] * standard[1]), -1.0, 1.0)
