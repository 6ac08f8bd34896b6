"""Predicting y from ridge regressions, with an allowance for their overfitting.

Fitted values ``f`` match y better than new rows' predictions will. Had each row been left out, its
value would have been about ``(f - h * y) / (1 - h)``, for the mean leverage ``h``. The moments of
those values follow from the scatter. ``doc/methods/ridge.rst`` has the derivation.
"""

from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, product
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar, nnls
from scipy.special import logsumexp

from .._core.column_stats import SampleCount
from .._core.linalg import Array, column_dot, reciprocal, whitener
from .._core.projection import Projection
from .._core.records import stored
from .lda import Discriminant, class_means

#: Values that show no signal keep this slope, so that their order survives.
_LEAST_SLOPE = 1e-3
#: The covariance within classes is shrunk with the weight of this many rows a score.
_PSEUDO_ROWS = 2.0
#: The logarithms between which a temperature is sought.
_LOG_TEMPERATURES = -5.0, 15.0


@stored("left-out fit")
@dataclass(frozen=True)
class LeftOutFit:
    """A regression of y on X's scores ``Z``, given y's paired scores ``T``. Rows are targets.

    Its fitted values are ``Z @ slopes.T``, and its left-out ones ``[Z, T] @ left_out.T``. Where
    ``T`` leaves some of a target's variance ``unpaired``, the slopes overfit that by these
    ``odds``.
    """

    slopes: Array
    left_out: Array
    unpaired: Array
    odds: float


@stored("stack")
@dataclass(frozen=True)
class Stack:
    """Some regressions, of which each target takes a non-negative sum (Breiman, 1996).

    For a single regression, that is one slope a target. ``gram`` is the covariance of each one's
    ``Z`` and ``T`` in turn, and ``cross`` is y's with them all. A mask says which are
    ``available``.
    """

    fits: tuple[LeftOutFit, ...]
    gram: Array
    cross: Array
    samples: SampleCount

    def slopes(self, available: Array) -> Array:
        """Return y's slopes on all the ``Z``, side by side."""
        weights = _non_negative_weights(*self._normal_equations(available), available)
        return np.hstack(
            [w[:, None] * fit.slopes for w, fit in zip(weights.T, self.fits, strict=True)]
        )

    def discriminants(self, available: Array, y: Projection) -> tuple[Discriminant, Discriminant]:
        """Return the classifier of all the ``Z`` for a one-hot ``y``, and that of left-out rows.

        It is a discriminant analysis of the fitted values. Their class means are multiplied by the
        slope that fits the left-out values, and the covariance within classes is what that leaves.
        """
        grams, with_y = (part.sum(axis=0)[None] for part in self._normal_equations(available))
        pairs = list(
            zip(_non_negative_weights(grams, with_y, available)[0], self.fits, strict=True)
        )
        on_z = np.vstack([weight * fit.slopes.T for weight, fit in pairs])
        fitted = np.vstack(
            [weight * np.vstack([fit.slopes.T, 0 * fit.slopes.T]) for weight, fit in pairs]
        )
        left_out = np.vstack([weight * fit.left_out.T for weight, fit in pairs])

        biased = self.samples.dof / self.samples.weight
        gram, with_classes = biased * self.gram, y.widen(biased * self.cross)
        white = whitener(fitted.T @ gram @ fitted, 1e-12)
        fitted, left_out = fitted @ white, left_out @ white
        cross, left_cross = with_classes @ fitted, with_classes @ left_out
        means = class_means(cross, y.mean)
        slope = max(np.vdot(means, left_cross) * reciprocal(np.vdot(means, cross)), _LEAST_SLOPE)
        between, mixed = slope**2 * means.T @ cross, slope * means.T @ left_cross
        within = left_out.T @ gram @ left_out + between - mixed - mixed.T
        rank = max(len(within), 1)
        share = (
            _PSEUDO_ROWS
            * rank
            / (_PSEUDO_ROWS * rank + self.samples.weight / self.samples.row_weight)
        )
        within = (1 - share) * within + share * np.trace(within) / rank * np.eye(len(within))
        found = Discriminant.of(within + between, slope * cross, y.mean)
        return (
            replace(found, slopes=on_z @ white @ found.slopes),
            replace(found, slopes=left_out @ found.slopes),
        )

    def _normal_equations(self, available: Array) -> tuple[Array, Array]:
        """Return each target's covariances among the left-out values, and with itself."""
        ends = accumulate((fit.left_out.shape[1] for fit in self.fits), initial=0)
        spans = [slice(*pair) for pair in pairwise(ends)]
        parts = [(self.fits[at], spans[at]) for at in np.flatnonzero(available)]
        grams = np.empty((len(self.cross), len(parts), len(parts)))
        with_y = np.empty(grams.shape[:2])
        for (a, (fit, span)), (b, (other, other_span)) in product(enumerate(parts), repeat=2):
            grams[:, a, b] = column_dot(
                self.gram[other_span, span] @ fit.left_out.T, other.left_out.T
            )
        for a, (fit, span) in enumerate(parts):
            with_y[:, a] = (
                column_dot(fit.left_out.T, self.cross[:, span].T) - fit.odds * fit.unpaired
            )
            grams[:, a, a] += fit.odds**2 * fit.unpaired
        return grams, with_y


def _non_negative_weights(grams: Array, with_y: Array, available: Array) -> Array:
    """Solve each target's normal equations, and give 0 to the fits that are not available."""
    if with_y.shape[1] == 1:
        found = with_y * reciprocal(grams[:, 0])
    else:
        found = np.zeros_like(with_y)
        for row, gram, products in zip(found, grams, with_y, strict=True):
            if (white := whitener(gram, 1e-10)).size:
                row[:] = nnls(white.T @ gram, white.T @ products)[0]
    found[~(found > 0).any(axis=1)] = _LEAST_SLOPE
    weights = np.zeros((len(found), len(available)))
    weights[:, available] = found
    return weights


class ScoredRows(NamedTuple):
    """Training rows' ``scores``, in a :class:`Stack`'s order, with their classes and weights."""

    scores: Array
    classes: Array
    weights: Array

    def temperature(self, left_out: Discriminant) -> float:
        """Return the divisor of the left-out rows' decisions that gives the least log loss.

        As in Platt's (1999) scaling, one more row is taken to be of a random class. So classes that
        are separable still get probabilities short of 1.
        """
        decisions, total = left_out(self.scores), self.weights.sum()
        own = decisions[np.arange(len(decisions)), self.classes]
        decisions = decisions[:, np.unique(self.classes)] - own[:, None]
        of_random_class = self.weights @ decisions.mean(axis=1) / (total + 1)

        def loss(logarithm: float) -> float:
            factor = np.exp(-logarithm)
            normalisers = logsumexp(factor * decisions, axis=1)
            return float(self.weights @ normalisers - factor * of_random_class)

        return float(np.exp(minimize_scalar(loss, bounds=_LOG_TEMPERATURES, method="bounded").x))


@stored("stacked readout")
@dataclass(frozen=True)
class StackedReadout:
    """A :class:`Readout` of regressions, each of which ``needs`` the views that its row marks."""

    projections: tuple[Projection, ...]
    needs: Array
    stack: Stack
    temperature: float

    def slopes(self, present: Array) -> Array:
        return self.stack.slopes(self._available(present))

    def discriminant(self, present: Array, y: Projection) -> Discriminant:
        found = self.stack.discriminants(self._available(present), y)[0]
        return found.tempered(self.temperature)

    def _available(self, present: Array) -> Array:
        return np.asarray((self.needs <= present).all(axis=1))
