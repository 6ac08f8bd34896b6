"""Rows that can be read again, and the exact products that one pass over them gives."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ..._core.centered import Centered
from ..._core.linalg import Array
from ..._core.rows import Rows
from .stream import StochasticState


@dataclass(frozen=True)
class RereadableRows:
    """Two ways to read all the rows: as they are stored, and in an order to train on."""

    in_stored_order: Callable[[], Iterable[Rows]]
    in_training_order: Callable[[], Iterable[Rows]]

    def products(
        self, state: StochasticState[object], weights: tuple[Array, ...]
    ) -> tuple[tuple[Array, ...], Array]:
        """Return each view's covariance with both views' scores, and the scores' own.

        ``state`` gives the rows' means and total weight.
        """
        total = sum(w.shape[1] for w in weights)
        covariances = tuple(np.zeros((len(w), total)) for w in weights)
        gram = np.zeros((total, total))
        for rows in self.in_stored_order():
            pairs = zip(rows.views, state.views, strict=True)
            views = [Centered.about([part], view.columns.mean) for part, view in pairs]
            scores = np.hstack([view.dot(w) for view, w in zip(views, weights, strict=True)])
            weighted = scores * (rows.weights / state.tally.weight)[:, None]
            gram += scores.T @ weighted
            for covariance, view in zip(covariances, views, strict=True):
                covariance += view.tdot(weighted)
        return covariances, gram
