"""The corrected readout of format version 3, with which the models that it stored still predict.

Those pickles hold moments, and no slopes. Had each row been left out of the fit, its scores ``Z``
would have been about ``Z - D``, and both readouts are fitted to the moments of those.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import nnls

from .._base.discriminant import Discriminant, class_means
from .._core.centered import Projection
from .._core.column_stats import SampleCount
from .._core.records import stored
from .plain import Array, column_dot, eigenpairs, reciprocal, whitener

#: Scores that show no signal keep this share of their slope, so that their order survives.
_LEAST_SLOPE = 1e-3
#: The covariance within classes is shrunk with the weight of this many rows a score.
_PSEUDO_ROWS = 2.0
#: A regression on several views must leave this share of the rows free, for its error to be judged.
_LEAST_FREE = 0.5
#: So many smaller ridges are tried, out to this many times beyond any that changes the regression.
_N_RIDGES, _REACH = 40, 100.0
#: Of those that explain the same share of y up to this, the largest is taken.
_TIE = 1e-6


@stored("left-out moments")
@dataclass(frozen=True)
class LeftOutMoments:
    """The ``covariance`` of ``Z`` and ``D`` side by side, and y's covariance with both.

    ``penalty`` is what the ridge adds to the covariance of ``Z``. ``odds`` are each score's
    leverage odds. y's columns are compared after they are multiplied by ``y_unit``. In those units,
    ``y_variances`` are y's total variance and the part that its ``n_components`` scores explain.
    """

    covariance: Array
    cross: Array
    penalty: Array
    odds: Array
    y_unit: Array
    y_variances: tuple[float, float]
    n_components: int
    samples: SampleCount

    def restricted(self, scores: Array) -> "LeftOutMoments":
        """Keep the scores that a mask marks."""
        both = np.tile(scores, 2)
        return replace(
            self,
            covariance=self.covariance[np.ix_(both, both)],
            cross=self.cross[:, both],
            penalty=self.penalty[np.ix_(scores, scores)],
            odds=self.odds[scores],
        )

    def regression(self) -> Array:
        """Return y's slopes on the scores, from the regression that predicts left-out rows best."""
        if len(self.penalty) == self.n_components:
            return self._ridge_regression()
        fits = self._stacked_regression(), self._joint_regression()
        return max(fits, key=lambda fit: fit[1])[0]

    def _by_view(self) -> list["LeftOutMoments"]:
        views = np.arange(len(self.penalty)) // self.n_components
        return [self.restricted(views == view) for view in np.unique(views)]

    def _whitener(self) -> Array:
        m = len(self.penalty)
        return whitener(self.covariance[:m, :m])

    def _ridge_regression(self) -> Array:
        """Return one view's ridge regression, times the slope that it earns.

        The ridge is the model's, or a smaller one if that does better. At an infinite ridge, that
        is what allows for the correlations among the scores.
        """
        m, white = len(self.penalty), self._whitener()
        if not white.size:
            return np.zeros((len(self.cross), m))
        penalties, axes = np.linalg.eigh(white.T @ self.penalty @ white)
        basis, gains = white @ axes, _gains(np.maximum(penalties, 0.0))
        slopes, explained = self._left_out_fits(basis, gains)
        best = np.argmax(explained >= explained.max() - _TIE * self.y_variances[0])
        return self.cross[:, :m] @ (basis * slopes[best] * gains[best]) @ basis.T

    def _stacked_regression(self) -> tuple[Array, float]:
        """Return a sum of each view's own regression, and the variance that it explains.

        The weights are non-negative and fitted to left-out predictions, as by Breiman (1996).
        """
        slopes = np.hstack([view._ridge_regression() for view in self._by_view()])
        (covariance, cross), scaled = self._left_out(), self.y_unit[:, None] * slopes
        summing = np.eye(len(covariance) // self.n_components).repeat(self.n_components, axis=0)
        gram = summing.T @ (covariance * (scaled.T @ scaled)) @ summing
        with_y = column_dot(scaled, self.y_unit[:, None] * cross) @ summing
        if not (white := whitener(gram)).size:
            return slopes, 0.0
        weights = nnls(white.T @ gram, white.T @ with_y)[0]
        return slopes * (summing @ weights), float(weights @ with_y)

    def _joint_regression(self) -> tuple[Array, float]:
        """Return the same for a ridge regression on all the left-out scores, tuned by GCV.

        Given many rows it does better, as it can take one view's prediction from another's.
        """
        basis = self._bases()
        covariance, cross = self._left_out()
        values, axes = eigenpairs(basis.T @ covariance @ basis)
        cross, total = cross @ basis @ axes, self.y_variances[0]
        gains = values / (values + np.geomspace(1e-6, 1e3, _N_RIDGES)[:, None])
        shares = np.square(self.y_unit[:, None] * cross).sum(axis=0) / values
        error = np.maximum(total - gains * (2 - gains) @ shares, 0.0)
        free = 1 - gains.sum(axis=1) / max(self.samples.counted_rows - 1, 1.0)
        explained = np.where(free > _LEAST_FREE, total - error * reciprocal(free**2), -np.inf)
        best = explained.argmax()
        return cross * gains[best] / values @ (basis @ axes).T, explained[best]

    def _bases(self) -> Array:
        return np.asarray(block_diag(*(view._predictive_basis() for view in self._by_view())))

    def _predictive_basis(self) -> Array:
        """Return the white mixtures of a view's scores that predict their targets when left out.

        Any other mixture is opposed to its target, which a regression would take for a signal.
        """
        white = self._whitener()
        left_out = np.vstack([white, -white])
        targets = np.vstack([white, reciprocal(self.odds)[:, None] * white])
        agreement = left_out.T @ self.covariance @ targets
        return white @ eigenpairs(agreement + agreement.T)[1]

    def _left_out(self) -> tuple[Array, Array]:
        """Return the covariance of ``Z - D``, and y's covariance with it."""
        difference = np.kron([[1.0], [-1.0]], np.eye(len(self.penalty)))
        return difference.T @ self.covariance @ difference, self.cross @ difference

    def _left_out_fits(self, basis: Array, gains: Array) -> tuple[Array, Array]:
        """Return the slope of y on each regression's left-out predictions, and what they explain.

        In ``basis`` the scores are white, and a regression shrinks each by one of its ``gains``.
        """
        both = block_diag(basis, basis)
        fitted, shifted = np.hsplit(self.y_unit[:, None] * self.cross @ both, 2)
        # The predictions are a mixture of Z and D, times the least-squares slopes on Z.
        df, odds = gains.sum(axis=1, keepdims=True), self.odds.mean()
        ratio = df / df[0]
        room = 1 + odds * (1 - ratio)
        mixes = np.hstack([gains + odds * (gains - ratio * gains[0]), -ratio * gains[0]])
        mixes *= reciprocal(room)
        with_y = mixes @ np.append(column_dot(fitted, fitted), column_dot(fitted, shifted))
        gram = both.T @ self.covariance @ both * np.tile(fitted.T @ fitted, (2, 2))
        variance = column_dot(mixes.T, gram @ mixes.T)

        # The regression itself overfits whatever the scores were not already fitted to.
        (total, explained), df = self.y_variances, df[:, 0]
        exposed = np.maximum(total - explained * np.minimum(self.n_components / df, 1.0), 0.0)
        second_odds = df / np.maximum(self.samples.counted_rows - 1 - df, 1.0)
        with_y -= second_odds * exposed
        variance += second_odds**2 * exposed
        slopes = np.maximum(with_y * reciprocal(variance), _LEAST_SLOPE)
        return slopes, np.where(room[:, 0] > 0, slopes * (2 * with_y - slopes * variance), -np.inf)

    def discriminant(self, priors: Array) -> Discriminant:
        """Return the classifier of the scores, if y is one-hot with these means.

        The class means are the training ones, times the slope that fits each view's left-out
        scores. The covariance within classes is what they leave, shrunk towards that of the scores.
        """
        m, biased = len(self.penalty), self.samples.dof / self.samples.weight
        covariance, left_out = (biased * part for part in self._left_out())
        cross = biased * self.cross[:, :m]
        means = class_means(cross, priors)
        fitted, kept = (
            column_dot(means, part).reshape(-1, self.n_components).sum(axis=1)
            for part in (cross, left_out)
        )
        slopes = np.maximum(kept * reciprocal(fitted), _LEAST_SLOPE).repeat(self.n_components)

        white = (self._whitener() if m == self.n_components else self._bases()) / biased**0.5
        means, cross = (part * slopes @ white for part in (means, cross))
        between, mixed = means.T @ cross, means.T @ left_out @ white
        within = white.T @ covariance @ white + between - mixed - mixed.T
        rank = max(len(within), 1)
        share = _PSEUDO_ROWS * rank / (_PSEUDO_ROWS * rank + self.samples.counted_rows)
        within = (1 - share) * within + share * np.trace(within) / rank * np.eye(len(within))
        found = Discriminant.of(within + between, cross, priors)
        return replace(found, slopes=white @ found.slopes)


def _gains(penalties: Array) -> Array:
    """Return how much a ridge keeps of each score, in a row for the full ridge and each smaller."""
    shares = np.ones(1)
    if (positive := penalties[penalties > 0]).size:
        high, low = min(_REACH / positive.min(), 1.0), min(1 / (_REACH * positive.max()), 1.0)
        shares = np.append(1.0, np.geomspace(high, low, _N_RIDGES))
    return 1 / (1 + shares[:, None] * penalties)


@stored("views readout 3")
@dataclass(frozen=True)
class ViewsReadout3:
    """The readout of several views, from their own scores."""

    moments: LeftOutMoments
    projections = ()

    def slopes(self, present: Array) -> Array:
        kept = np.repeat(present, self.moments.n_components)
        return self.moments.restricted(kept).regression() @ np.eye(len(kept))[kept]

    def discriminant(self, present: Array, y: Projection) -> Discriminant:
        kept = np.repeat(present, self.moments.n_components)
        moments = self.moments.restricted(kept)
        found = replace(moments, cross=y.widen(moments.cross)).discriminant(y.mean)
        return replace(found, slopes=np.eye(len(kept))[:, kept] @ found.slopes)


def left_out_moments(
    gram: Array,
    y_cross: Array,
    targets: Array,
    penalty: Array,
    odds: Array,
    y_std: Array,
    scale: bool,
    samples: SampleCount,
) -> LeftOutMoments:
    """Return the moments of X's scores, and of how far each would move if its row were left out.

    ``gram`` is the covariance of X's scores and then y's, and ``y_cross`` is y's with them all.
    Each of X's is a ridge regression on a mixture of them, its column of ``targets``.
    """
    m, x_scores = len(penalty), np.eye(len(gram), len(penalty))
    # The normal equations give the size of each target.
    fitted = np.diag(gram)[:m] + np.diag(penalty)
    targets = targets * (fitted * reciprocal(column_dot(gram[:, :m], targets)))
    both = np.hstack([x_scores, odds * (targets - x_scores)])
    unit = reciprocal(y_std) if scale else np.ones_like(y_std)
    explained = np.square(unit[:, None] * y_cross[:, m:] @ whitener(gram[m:, m:])).sum()
    variances = float(np.square(unit * y_std).sum()), float(explained)
    covariance = both.T @ gram @ both
    return LeftOutMoments(
        covariance, y_cross @ both, penalty, odds, unit, variances, len(gram) - m, samples
    )
