"""Growing many starts into sparse components side by side, while the weaker ones drop out."""

from collections.abc import Sequence

import numpy as np

from ..._core.linalg import Array, column_dot
from ..._core.scatter import times
from .criterion import Criterion
from .earlier import Earlier
from .responses import Direction, Responder
from .starts import Starts

#: Supports grow by this factor a round.
_GROWTH = 1.4
#: Beyond this size of a support, the starts become fewer as the supports grow, down to so many.
_CROWDED, _FINALISTS = 16, 3
#: A start has settled once a round adds less than this share to its value.
_SETTLED = 1e-4
#: Starts whose values agree this closely have met.
_MET = 1e-7


class Race:
    """Alternating least squares from several starts, on the links between different views.

    ``values`` is what each start has reached, and ``mixes`` the lengths that its views then have.
    """

    def __init__(
        self, criterion: Criterion, earlier: Earlier, views: Sequence[Responder], starts: Starts
    ) -> None:
        self._criterion, self._views = criterion, views
        self._links = criterion.links * (1 - np.eye(len(views)))
        self._explained = {
            (a, b): earlier.explained(a, b) for a, b in np.argwhere(self._links).tolist()
        }
        n_starts = len(starts.views)
        self.values, self._mixes = np.zeros(n_starts), np.ones((n_starts, len(views)))
        self._covariances = np.zeros((n_starts, len(views), len(views)))
        self._images: dict[tuple[int, int], Array] = {}
        self.directions = [self._first(view, starts) for view in criterion.views]
        for view in criterion.views:
            self._multiply(view)

    def run(self, counts: Sequence[int]) -> tuple[float, list[Array]]:
        """Return the best value, and the support of each view that has a count above 0."""
        size, n_starts = 1, len(self.values)
        while True:
            before, grown = self.values, size >= max(counts)
            size = min(max(size + 1, int(size * _GROWTH)), max(counts))
            for view, count in enumerate(counts):
                self._update(view, min(size, count), mixed=bool(before.any()))
            self._weigh()
            settled = grown and bool((self.values <= before * (1 + _SETTLED)).all())
            if settled or not self.values.any():
                best = int(self.values.argmax())
                return float(self.values[best]), [np.sort(d.support[best]) for d in self.directions]
            room = len(self.values) // 2 if grown else int(n_starts * (_CROWDED / size) ** 1.5)
            self._keep(max(room, _FINALISTS))

    def _first(self, view: int, starts: Starts) -> Direction:
        """Return single columns for the starts that are in this view, and zeros for the others."""
        diagonal, own = self._criterion.diagonals[view], np.flatnonzero(starts.views == view)
        support = np.full(len(starts.views), (diagonal > 0).argmax())
        support[own], weights = starts.columns[own], np.zeros((len(diagonal), len(support)))
        weights[support[own], own] = diagonal[support[own]] ** -0.5
        return Direction(weights, support[:, None])

    def _update(self, view: int, size: int, mixed: bool) -> None:
        """Let one view answer the others. Where they are all silent, it stays as it is."""
        if mixed:
            self._weigh()
        old, pull = self.directions[view], np.zeros_like(self.directions[view].weights)
        for other in np.flatnonzero(self._links[view]).tolist():
            pull += self._images[view, other] * (self._links[view, other] * self._mixes[:, other])
        silent = ~pull.any(axis=0)
        new = self._views[view].respond(pull, old, self._images[view, view], size)
        new.weights[:, silent] = old.weights[:, silent]
        self.directions[view] = new
        self._multiply(view)

    def _multiply(self, view: int) -> None:
        weights = self.directions[view].weights
        for other, image in enumerate(times(self._criterion.scatter, view, weights)):
            if self._links[other, view]:
                left, right = self._explained[other, view]
                image = image - left @ (right.T @ weights) if left.size else image
                covariance = column_dot(self.directions[other].weights, image)
                self._covariances[:, view, other] = self._covariances[:, other, view] = covariance
            self._images[other, view] = image

    def _weigh(self) -> None:
        """Solve each start's eigenproblem within the directions that it has."""
        values, vectors = np.linalg.eigh(self._covariances * self._links)
        self.values, self._mixes = np.maximum(values[:, -1], 0.0), vectors[:, :, -1]

    def _keep(self, count: int) -> None:
        """Go on with the best ``count`` starts that differ."""
        order = np.argsort(-self.values, kind="stable")
        ranked = self.values[order]
        kept = order[np.append(True, ranked[1:] < ranked[:-1] * (1 - _MET))][:count]
        if len(kept) == len(order):
            return
        self.values, self._mixes = self.values[kept], self._mixes[kept]
        self._covariances = self._covariances[kept]
        self.directions = [Direction(d.weights[:, kept], d.support[kept]) for d in self.directions]
        for pair, image in self._images.items():
            self._images[pair] = image[:, kept]
