"""Views whose population is known, so that a model's held-out correlations can be computed."""

import numpy as np
from scipy.stats import ortho_group

from skcca import StochasticRiemannianCCA

from ..helpers import stream


class Population:
    """Rotated columns whose variances span ``spread``. The quietest correlate by ``rho``."""

    def __init__(self, width, spread=1.0, rho=(0.9, 0.8), seed=0):
        self.rng, self.rho = np.random.default_rng(seed), np.array(rho)
        lengths = np.geomspace(spread**0.5, 1, width)[:, None]
        self.mixes = [lengths * ortho_group.rvs(width, random_state=self.rng) for _ in "xy"]

    def sample(self, n_rows, tails=None):
        """``tails`` are the degrees of freedom of a multivariate t."""
        x, y = self.rng.standard_normal((2, n_rows, len(self.mixes[0])))
        last = slice(-len(self.rho), None)
        y[:, last] = self.rho * x[:, last] + np.sqrt(1 - self.rho**2) * y[:, last]
        sizes = np.sqrt(tails / self.rng.chisquare(tails, (n_rows, 1))) if tails else 1.0
        return sizes * x @ self.mixes[0], sizes * y @ self.mixes[1]

    def correlations(self, model):
        u, v = self.mixes[0] @ model.x_weights_, self.mixes[1] @ model.y_weights_
        shared = self.rho @ (u * v)[-len(self.rho) :]
        return shared / np.linalg.norm(u, axis=0) / np.linalg.norm(v, axis=0)

    def captured(self, model):
        return self.correlations(model).sum() / self.rho.sum()


def streamed(X, y, n_components=2, classes=None, **params):
    model = StochasticRiemannianCCA(n_components, **{"random_state": 0} | params)
    return stream(model, X, y, 500, classes=classes)
