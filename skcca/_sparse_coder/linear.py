"""The coder's linear readout of X, and its weight against the readout of the codes."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import optimize, special

from .._base.discriminant import Discriminant, class_means
from .._core.centered import Centered
from .._core.column_stats import SampleCount
from .._core.linalg import EPS, Array, column_dot, inverse_root, reciprocal
from .._core.records import stored
from .._ridge.problem import shrinkage_ridge
from .dictionary import blend
from .noise import Covariance, diagonal, divide, floored, outer, squared_norm

#: A column's variance within classes is at least this share of its squared unit.
_LEAST_SHARE = 1e-8
#: OAS is best for the covariance. Its inverse needs more shrinkage on a wide table, so the ridge
#: grows by this share for each column a row, up to the second number of times.
_WIDTH_FACTOR, _MOST_FACTOR = 2.0, 5.0
#: The latest rows are kept: between these many, and if possible within this many values.
_FEWEST_ROWS, _MOST_ROWS, _VALUES = 256, 2048, 2**17
#: The weights to try. Small ones also temper a classifier that is too sure of itself.
_WEIGHTS = np.append(0.0, 2 ** np.arange(-10, 1.1, 0.5))
#: In units of log-likelihood, the penalty for using the codes, and for halving the total weight.
_CODES_PENALTY, _HALVING_PENALTY = 2.0, 0.2
#: This share of the labels counts as drawn at random, so that no one row decides.
_LABEL_NOISE = 0.002


@stored("class moments", tally="samples")
@dataclass(frozen=True)
class LinearMoments:
    """X's covariance, in its noise's form, and its covariance with y. They never forget."""

    samples: SampleCount
    means: tuple[Array, ...]
    covariance: Covariance
    cross: Array

    @classmethod
    def of(
        cls, views: tuple[Centered, ...], centres: list[Array], weights: Array, square: Covariance
    ) -> "LinearMoments":
        """Summarise a block, given X's mean ``square`` about the first of the ``centres``."""
        shares = (weights / weights.sum())[:, None]
        x_gap, y_gap = (view.tdot(shares) for view in views)
        y = views[1].formed() - y_gap.T
        means = centres[0] + x_gap[:, 0], centres[1] + y_gap[:, 0]
        covariance = square - outer(x_gap, x_gap, square)
        return cls(SampleCount.of(weights), means, covariance, views[0].tdot(shares * y))

    def __add__(self, new: "LinearMoments") -> "LinearMoments":
        samples = self.samples + new.samples
        rate = new.samples.weight / samples.weight
        pairs = list(zip(self.means, new.means, strict=True))
        x_gap, y_gap = ((now - before)[:, None] for before, now in pairs)
        spread = rate * (1 - rate) * x_gap
        return LinearMoments(
            samples,
            tuple(before + rate * (now - before) for before, now in pairs),
            blend(self.covariance, new.covariance, rate) + outer(spread, x_gap, self.covariance),
            blend(self.cross, new.cross, rate) + spread @ y_gap.T,
        )

    def regression(self, floor: Array) -> Array:
        """Return the slopes of y on X less its mean, with a ridge of some diagonal."""
        return divide(floored(self.covariance, floor), self.cross)

    def discriminant(self, squared_units: Array) -> Discriminant:
        """Return the classifier of X less its mean.

        Correlations within classes shrink by the OAS formula. A column's variance within them
        gets a row's worth of its unit, as a rare column's estimate is poor. Both give way as
        the correlations near 1, where they are estimated precisely (Schäfer and Strimmer, 2005).
        """
        priors = self.means[1]
        means = class_means(self.cross.T, priors).T
        within = self.covariance - outer(self.cross, means, self.covariance)
        variance = np.maximum(diagonal(within), 0.0)
        left = variance * reciprocal(diagonal(self.covariance))
        if self.samples.n_rows <= np.count_nonzero(means.any(axis=0)):  # no class has two rows
            left = np.ones_like(left)
        is_diagonal = isinstance(within, np.ndarray) and within.ndim == 1
        unshared = 1.0 if is_diagonal else _unshared(within, variance, squared_units)
        added = squared_units * (unshared * left / self.samples.effective_rows + _LEAST_SHARE)
        if is_diagonal:
            within = variance + added
        else:
            scale = inverse_root(variance + added)
            trace, width = max(variance @ scale**2, EPS), int(np.count_nonzero(variance)) or 1
            squares = squared_norm(within, added, scale) / trace**2
            ridge = unshared * shrinkage_ridge(self.samples, width, trace, squares)
            ridge *= min(1 + _WIDTH_FACTOR * width / self.samples.effective_rows, _MOST_FACTOR)
            kept = 1 / (1 + ridge * width / trace)
            within = floored(kept * within, (1 - kept) * variance + added)
        slopes = divide(within, means)
        return Discriminant.from_slopes(slopes, column_dot(slopes, means), priors)


def _unshared(covariance: Covariance, variance: Array, squared_units: Array) -> float:
    """Return 1 less the mean squared correlation of two columns."""
    width = int(np.count_nonzero(variance))
    squares = squared_norm(covariance, _LEAST_SHARE * squared_units, inverse_root(variance))
    return max(1 - (squares - width) / max(width * (width - 1), 1), _LEAST_SHARE)


@stored("trials")
@dataclass(frozen=True)
class HeldOutScores:
    """What both readouts said of some rows before they learned from them, and those rows' y.

    A classifier gives log-likelihoods, and a regression standardised values.
    """

    linear: Array
    coded: Array
    targets: Array
    weights: Array

    @property
    def _room(self) -> int:
        return min(_MOST_ROWS, max(_VALUES // self.targets.shape[1], _FEWEST_ROWS))

    def after(self, old: "HeldOutScores | None") -> "HeldOutScores":
        """Keep the latest of any earlier rows and these."""
        parts = zip(*(vars(scores).values() for scores in (old, self) if scores), strict=True)
        return HeldOutScores(*(np.concatenate(part)[-self._room :] for part in parts))

    @property
    def are_enough(self) -> bool:
        """Whether half the room is filled."""
        return bool(2 * len(self.weights) >= self._room)

    def regression_weights(self) -> tuple[float, float]:
        """Return the non-negative weights of the two regressions that predict best."""
        roots = np.sqrt(self.weights)[:, None]
        both = np.column_stack([(roots * part).ravel() for part in (self.linear, self.coded)])
        linear, coded = optimize.nnls(both, (roots * self.targets).ravel())[0]
        return (float(linear), float(coded)) if linear or coded else (_WEIGHTS[1], 0.0)

    def class_weights(self, log_priors: Array) -> tuple[float, float]:
        """Return the weights of the linear and the coded log-likelihoods that predict best."""
        evidence, labels = np.array([self.linear, self.coded]), self.targets.argmax(axis=1)
        counts = self.weights / SampleCount.of(self.weights).typical_weight
        rows, stray = np.arange(len(counts)), _LABEL_NOISE / len(log_priors)

        def cost(weights: tuple[float, float]) -> float:
            linear, coded = weights
            chances = special.softmax(np.tensordot(weights, evidence, 1) + log_priors, axis=1)
            misfit = -counts @ np.log(chances[rows, labels] + stray)
            halvings = abs(np.log2(max(linear + coded, _WEIGHTS[1] / 2)))
            return float(misfit + _CODES_PENALTY * (coded > 0) + _HALVING_PENALTY * halvings)

        coarse = np.append(0.0, _WEIGHTS[1::4])
        start = min(product(coarse, coarse), key=cost)
        nearby = (
            _WEIGHTS[abs(np.arange(len(_WEIGHTS)) - np.searchsorted(_WEIGHTS, w)) <= 3]
            for w in start
        )
        linear, coded = min(product(*nearby), key=cost)
        return float(linear), float(coded)
