"""Narrowing the gap between codes made with the label and without it.

Least squares fits each atom to the rows of its class, and never sees which other rows it would
claim once the label is gone. Coding each row again, with a label that X alone suggests, does.
"""

from collections.abc import Callable

import numpy as np

from ..._core.linalg import Array
from .lasso import Lasso
from .model import CodedRows, CodeMoments


def guessed_labels(
    x_codes: Array, y_atoms: Array, y_mean: Array, rng: np.random.Generator
) -> Array:
    """Draw one class a row, in proportion to the y that its centred code reconstructs."""
    chances = np.maximum(x_codes @ y_atoms.T + y_mean, 1e-9)
    return (np.log(chances) + rng.gumbel(size=chances.shape)).argmax(axis=1)


def label_contrast(
    rows: CodedRows,
    true: CodeMoments,
    y_mean: Array,
    transform_alpha: float,
    code: Callable[[Lasso, Array], Array],
    rng: np.random.Generator,
) -> Array:
    """Return the pull on X's atoms under the true labels, less that under guessed ones.

    ``true`` has the moments of the rows' codes, and ``code`` is the function that made those.
    """
    dictionary, y_filters = rows.dictionary, rows.dictionary.filters[1]
    x_problem, factors = dictionary.x_problem(transform_alpha, rows.problem.positive)
    x_codes = code(x_problem, rows.x_targets * factors) * factors
    labels = guessed_labels(x_codes - rows.weights.T @ x_codes, dictionary.atoms[1], y_mean, rng)
    codes = code(rows.problem, rows.x_targets + y_filters[labels] - y_mean @ y_filters)
    guessed = rows.moments(codes, 1)
    explained = dictionary.atoms[0] @ (true.covariance - guessed.covariance)
    return true.cross(0) - guessed.cross(0) - explained
