"""The stored form of a model: a tree of tuples and of dicts with a ``"record"`` tag.

The migrations have their own arithmetic here, so that no change elsewhere can alter an old pickle.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Plain = dict[str, Any]
Array = NDArray[Any]
EPS = 2.0**-52


def record(tag: str, **content: Any) -> Plain:
    """Return a stored record."""
    return {"record": tag, **content}


def rewrite(value: Any, rules: Mapping[str, Callable[[Plain], Any]]) -> Any:
    """Return a copy of a tree in which each record, innermost first, has passed its tag's rule."""
    if isinstance(value, tuple):
        return tuple(rewrite(item, rules) for item in value)
    if not isinstance(value, dict) or "record" not in value:
        return value
    content = {key: rewrite(item, rules) for key, item in value.items()}
    return rules[value["record"]](content) if value["record"] in rules else content


def reciprocal(values: Array) -> Array:
    """Return ``1 / values`` where they are positive, and 0 elsewhere."""
    return np.divide(1.0, values, out=np.zeros(np.shape(values)), where=values > 0)


def inverse_root(values: Array) -> Array:
    """Return ``1 / sqrt(values)`` where they are positive, and 0 elsewhere."""
    return reciprocal(np.sqrt(np.maximum(values, 0.0)))


def column_dot(a: Array, b: Array) -> Array:
    """Return the inner product of each pair of columns."""
    return np.einsum("ij,ij->j", a, b)


def pad_columns(matrix: Array, width: int) -> Array:
    """Cut the last axis to ``width``, or fill it up with zeros."""
    padded = np.zeros((*matrix.shape[:-1], width))
    padded[..., : matrix.shape[-1]] = matrix[..., :width]
    return padded


def eigenpairs(gram: Array, tolerance: float = 0.0, least: float = 0.0) -> tuple[Array, Array]:
    """Return a semi-definite matrix's eigenvalues above rounding, largest first, and vectors."""
    values, vectors = np.linalg.eigh(gram)
    keep = values > (tolerance or max(len(gram), 100) * EPS) * values.max(initial=least)
    return values[keep][::-1], vectors[:, keep][:, ::-1]


def whitener(gram: Array) -> Array:
    """Return ``W`` with ``W.T @ gram @ W = I`` and one column per unit of rank."""
    scale = inverse_root(np.diag(gram))
    values, vectors = eigenpairs((gram + gram.T) / 2 * scale * scale[:, None], least=1.0)
    return scale[:, None] * vectors / np.sqrt(values)
