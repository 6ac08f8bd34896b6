"""Cross-view retrieval."""

from typing import Any

import numpy as np
from sklearn.utils import gen_batches

from .._core.linalg import inverse_root
from .._core.matrices import to_dense
from .._inputs.containers import read_view
from .._inputs.params import check_choice, check_count

#: Similarities are computed about this many at a time.
_BLOCK_VALUES = 2**22


def retrieval_recall(x_scores: Any, y_scores: Any, k: int = 1, *, metric: str = "cosine") -> float:
    """Return how often a row's partner is among its ``k`` nearest rows of the other view.

    Ties count as if broken at random, so constant scores get chance level.

    Parameters
    ----------
    x_scores : array-like of shape (n_samples, n_components)
        The queries.
    y_scores : array-like of shape (n_samples, n_components)
        The candidates: row ``i`` is the partner of query ``i``. Swap the arguments to
        search the other way.
    k : int, default=1
        How many candidates are retrieved.
    metric : {"cosine", "euclidean"}, default="cosine"
        What nearest means.

    Returns
    -------
    recall : float
        From 0 to 1.

    Examples
    --------
    >>> from skcca.metrics import retrieval_recall
    >>> retrieval_recall([[1, 0], [0, 1], [1, 1]], [[2, 0], [1, 1], [0, 3]])
    0.333...
    """
    check_count("k", k)
    check_choice("metric", metric, ("cosine", "euclidean"))
    queries = to_dense(read_view(x_scores, "x_scores").take(slice(None)))
    candidates = to_dense(read_view(y_scores, "y_scores").take(slice(None)))
    if queries.shape != candidates.shape:
        raise ValueError(
            f"x_scores and y_scores need one shape; got {queries.shape} and {candidates.shape}."
        )
    # Equal candidates are scored once, so that rounding cannot break their tie.
    distinct, partner, counts = np.unique(
        candidates, axis=0, return_inverse=True, return_counts=True
    )
    if metric == "cosine":
        distinct, offset = distinct * inverse_root((distinct**2).sum(axis=1))[:, None], 0.0
    else:
        centre = distinct.mean(axis=0)
        queries, distinct = queries - centre, distinct - centre
        offset = (distinct**2).sum(axis=1) / 2
    found = 0.0
    for rows in gen_batches(len(queries), max(_BLOCK_VALUES // len(distinct), 1)):
        similarity = queries[rows] @ distinct.T - offset
        to_partner = np.take_along_axis(similarity, partner.reshape(-1, 1)[rows], axis=1)
        better, tied = (similarity > to_partner) @ counts, (similarity == to_partner) @ counts
        found += np.clip((k - better) / tied, 0, 1).sum()
    return float(found / len(queries))
