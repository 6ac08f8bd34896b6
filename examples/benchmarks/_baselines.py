"""The two online baselines of the Riemannian CCA paper, in mini-batch form.

Both keep full covariance matrices, so a batch costs the cube of the width. Both add a
small ridge, because MNIST's covariances are singular.
"""

import numpy as np
from scipy import linalg

RIDGE = 1e-4


class _Online:
    """Running means and covariances. ``beta`` is the share of them that a batch leaves."""

    beta = 1.0

    def __init__(self, n_components, step_size):
        self.k, self.step_size, self.t = n_components, step_size, 0
        self.means, self.covariances = [0.0, 0.0], [0.0, 0.0]

    def observe(self, X, y):
        """Return the centred batch, and both views' covariances with the ridge."""
        self.t += 1
        self.rate, centred = max(1 - self.beta, 1 / self.t), []
        for side, view in enumerate((X, y)):
            self.means[side] += self.rate * (view.mean(axis=0) - self.means[side])
            centred.append(rows := view - self.means[side])
            self.covariances[side] += self.rate * (
                rows.T @ rows / len(rows) - self.covariances[side]
            )
        return centred, [c + RIDGE * np.eye(len(c)) for c in self.covariances]


class MatrixStochasticGradient(_Online):
    """MSG (Arora, Marinov, Mianjy and Srebro, 2017).

    It ascends <M, whitened cross-covariance> over the matrices of spectral norm at most 1 and
    nuclear norm at most k, and rounds the averaged iterate to its leading k singular pairs.
    """

    iterate = average = 0.0

    def partial_fit(self, X, y):
        (X, y), covariances = self.observe(X, y)
        self.whiteners = [v / np.sqrt(w) @ v.T for w, v in map(np.linalg.eigh, covariances)]
        gradient = (X @ self.whiteners[0]).T @ (y @ self.whiteners[1]) / len(X)
        left, values, right = _svd(self.iterate + self.step_size / np.sqrt(self.t) * gradient)
        low, high = 0.0, values[0]
        for _ in range(50):  # the smallest shift whose clipped values sum to at most k
            shift = (low + high) / 2
            low, high = (
                (shift, high) if (values - shift).clip(0, 1).sum() > self.k else (low, shift)
            )
        self.iterate = left * (values - high).clip(0, 1) @ right
        self.average = self.average + (self.iterate - self.average) / self.t
        return self

    def weights(self):
        left, _, right = _svd(self.average)
        return self.whiteners[0] @ left[:, : self.k], self.whiteners[1] @ right[: self.k].T


class AdaptiveManifoldCCA(_Online):
    """Adaptive CCA on generalised Stiefel manifolds (Yger, Berar, Gasso and Rakotomamonjy, 2012).

    Each batch moves the metrics, puts the weights back on their manifolds, and takes a
    Riemannian gradient step on the Brockett cost tr(U' Cxy V N). Forgetting is applied once
    a batch: once a row, it would remember fewer rows than there are columns.
    """

    beta, cross, pair = 0.99, 0.0, None

    def partial_fit(self, X, y):
        (X, y), metrics = self.observe(X, y)
        self.cross += self.rate * (X.T @ y / len(X) - self.cross)
        rng, order = np.random.default_rng(0), np.linspace(1, 0.5, self.k)
        pair = self.pair or [rng.standard_normal((len(metric), self.k)) for metric in metrics]
        U, V = map(_orthonormal, pair, metrics)
        self.pair = []
        for W, gradient, metric in zip(
            (U, V), (self.cross @ V, self.cross.T @ U), metrics, strict=True
        ):
            tangent = np.linalg.solve(metric, gradient * order) - W @ ((gradient * order).T @ W)
            self.pair.append(_orthonormal(W + self.step_size * tangent, metric))
        return self

    def weights(self):
        return self.pair


def _svd(matrix):
    try:
        return np.linalg.svd(matrix, full_matrices=False)
    except np.linalg.LinAlgError:  # the fast driver sometimes fails on low-rank iterates
        return linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")


def _orthonormal(W, metric):
    """The QR retraction in a metric."""
    return np.linalg.solve(np.linalg.cholesky(W.T @ metric @ W), W.T).T
