"""Predicting y from ridge regressions, with an allowance for their overfitting.

Fitted values ``f`` match y better than new rows' predictions will. Had each row been left out, its
value would have been about ``(f - h * y) / (1 - h)``, for the mean leverage ``h``. The moments of
those values follow from the scatter. ``doc/methods/ridge.rst`` has the derivation.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise, product
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar, nnls
from scipy.special import logsumexp

from .._core.centered import Projection
from .._core.column_stats import SampleCount
from .._core.linalg import Array, column_dot, reciprocal, whitener
from .._core.records import Lazy, stored
from .._core.rows import Rows, block_weights, joined
from .._core.sufficient_stats import SufficientStatistics
from .._inputs.arrays import PairedData
from .._inputs.params import Options
from .._inputs.targets import Target
from .discriminant import Discriminant, are_shares, class_means
from .held_out import SHARES, discounted
from .model import ONE_VIEW, FixedReadout, LinearModel, Readout
from .solution import MOST_ODDS, Fits, Solution, ViewSolution

#: Values that show no signal keep this slope, so that their order survives.
_LEAST_SLOPE = 1e-3
#: The covariance within classes is shrunk with the weight of this many rows a score.
_PSEUDO_ROWS = 2.0
#: The logarithms between which a temperature is sought.
_LOG_TEMPERATURES = -5.0, 15.0
#: Applies a function to each chunk of some rows, and lists the results.
Gather = Callable[[Callable[[Rows], Any]], Iterable[Any]]
#: Of the ridges that explain as much up to this share, the nearest to the model's own is taken.
_TIE = 0.01
#: So many rows fix one number to within about 2%.
_MOST_ROWS = 10_000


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


class TrainingRows(NamedTuple):
    """Labelled training rows. Unless they ``are_kept``, they must be scored before ``fit`` ends."""

    gather: Gather
    are_kept: bool

    def scored(self, solutions: Callable[[], Sequence[Solution]]) -> Lazy[ScoredRows]:
        """Return their scores, which are computed as late as they can be."""
        found = Lazy(lambda: scored_rows(solutions(), self.gather))
        return found if self.are_kept else Lazy.of(found.get())


class Task(NamedTuple):
    """What a readout predicts: y's columns, unless they are classes that stand for ``amounts``.

    A classifier's probabilities are calibrated on any ``rows``.
    """

    amounts: Array | None = None
    rows: TrainingRows | None = None


def with_readout(solution: Solution, task: Task | None) -> Solution:
    """Give a solution its corrected readout, which is computed when it is first needed."""
    if task is None or solution.corrected or not (solution.leverage or solution.fits):
        return solution
    y, (amounts, rows) = solution.views[-1], task
    fits = solution.fits or Lazy(
        lambda: Fits([solution], ONE_VIEW[None], solution.x_score_covariance())
    )
    scored = rows and rows.scored(lambda: fits.get().solutions)

    def readout() -> Readout:
        solutions, needs, x_gram = fits.get()
        stack, every_fit = stack_of(solutions, x_gram, amounts), np.ones(len(needs), bool)
        classifier, temperature = None, 1.0
        if scored or (not solution.consensus and amounts is None and are_shares(y.mean)):
            classifier, left_out = stack.discriminants(every_fit, y.project)
            temperature = scored.get().temperature(left_out) if scored else 1.0
        if solution.consensus:
            projections = tuple(fit.views[0].project for fit in solutions)
            return StackedReadout(projections, needs, stack, temperature)
        return FixedReadout(
            stack.slopes(every_fit), classifier and classifier.tempered(temperature)
        )

    return replace(solution, corrected=Lazy(readout), fits=None)


def stack_of(solutions: Sequence[Solution], x_gram: Array, amounts: Array | None) -> Stack:
    """Return the solutions' regressions of y, given the covariance of all their scores of X."""
    crosses = [part.regressions[1] @ part.x_score_covariance() for part in solutions]
    y_views = [part.views[1] for part in solutions]
    cross = np.hstack(
        [block for z, y in zip(crosses, y_views, strict=True) for block in (z, y.covariance)]
    )
    is_z = np.concatenate([np.repeat([True, False], part.width) for part in solutions])
    gram = np.empty((len(is_z), len(is_z)))
    gram[~is_z] = np.hstack([y.weights for y in y_views]).T @ cross
    gram[:, ~is_z] = gram[~is_z].T
    gram[np.ix_(is_z, is_z)] = x_gram
    cross, variance = _targets(y_views[0], cross, amounts)
    parts = np.hsplit(cross, np.cumsum([2 * part.width for part in solutions])[:-1])
    fits = map(partial(_left_out_fit, variance=variance), solutions, crosses, parts)
    return Stack(tuple(fits), gram, cross, solutions[0].samples)


def _targets(y: ViewSolution, cross: Array, amounts: Array | None) -> tuple[Array, Array]:
    """Return the targets' covariances with some scores, given y's, and their variances.

    Of classes that stand for amounts, only the projection on the amount is predicted. So the noise
    in the single classes has no say in the ridge or the slope.
    """
    if amounts is None:
        return cross, y.std**2
    variance = y.mean @ (amounts - y.mean @ amounts) ** 2
    centred = amounts if y.columns is None else amounts[y.columns]
    centred = centred - centred.mean()
    parts = centred / (centred @ centred)
    return np.outer(parts, centred @ cross), parts**2 * variance


def _left_out_fit(solution: Solution, y_cross: Array, both: Array, variance: Array) -> LeftOutFit:
    """Return the ridge regression of some targets within the span of X's scores.

    ``y_cross`` is the covariance of y with those scores, and ``both`` that of the targets with them
    and then with y's scores.

    A ridge that suits the leading pairs need not suit the rest, and near PLS it would ignore how
    the scores correlate. So smaller ones are tried too, by generalised cross-validation. So are
    larger ones if the span is the whole view; in a part of it they would not undo its overfitting.
    """
    assert solution.leverage is not None
    (x, y), rows = solution.views, solution.leverage.rows
    white = whitener(solution.x_score_covariance())
    weights = x.weights @ white
    penalties, axes = np.linalg.eigh(weights.T @ (x.penalty[:, None] * weights))
    basis, used = white @ axes, x.weights.any(axis=1)
    inverse_share = x.std[used] ** 2 @ reciprocal(x.penalty[used]) / rows.effective
    is_whole = solution.rank >= min(used.sum(), rows.distinct)
    factors = np.append(1.0, SHARES * inverse_share)
    factors = factors[(factors > 0) & ((factors <= 1) | is_whole)]
    factors = factors[np.argsort(abs(np.log(factors)))]
    gains = 1 / (1 + factors[:, None] * np.maximum(penalties, 0.0))

    # The degrees of freedom of the whole view grow as those within the span do.
    in_span = gains.sum(axis=1)
    odds = solution.leverage.odds(in_span * reciprocal(in_span[0]), solution.rank)
    second_odds = in_span / np.maximum(rows.effective - in_span, 1.0)
    y_white = whitener(y.weights.T @ y.covariance)
    cross, with_y_scores = np.hsplit(both, 2)
    on_y_scores = with_y_scores @ y_white @ y_white.T
    paired = column_dot(on_y_scores.T, with_y_scores.T)[:, None]
    unpaired, cross = np.maximum(variance[:, None] - paired, 0.0), cross @ basis

    # The moments of the left-out values, with a row a target and a column a ridge.
    with_y = (1 + odds) * (cross**2 @ gains.T) - odds * paired - second_odds * unpaired
    with_paired = cross * (on_y_scores @ (y.weights.T @ y_cross @ basis)) @ gains.T
    spread = (1 + odds) ** 2 * (cross**2 @ gains.T**2) - 2 * odds * (1 + odds) * with_paired
    spread += odds**2 * paired + second_odds**2 * unpaired
    # One slope for all the targets judges a ridge, since a slope each would reward noise.
    shares = reciprocal(variance)
    explained = np.maximum(shares @ with_y, 0.0) ** 2 * reciprocal(shares @ spread)
    correlations = np.sqrt(np.minimum(explained / np.count_nonzero(shares), 1.0))
    explained = discounted(correlations, [gains], rows) ** 2 * (odds < MOST_ODDS)
    best = np.argmax(explained >= (1 - _TIE) * explained.max())

    slopes = cross * gains[best] @ basis.T
    left_out = np.hstack([(1 + odds[best]) * slopes, -odds[best] * on_y_scores])
    return LeftOutFit(slopes, left_out, unpaired[:, 0], second_odds[best])


def scored_rows(solutions: Sequence[Solution], gather: Gather) -> ScoredRows:
    """Score some labelled training rows by each solution, in the order of a :class:`Stack`."""
    models = [replace(part.model(Options()), readout=None) for part in solutions]
    parts = gather(partial(_scored, models))
    scores, classes, weights = map(np.concatenate, zip(*parts, strict=True))
    return ScoredRows(scores, classes, weights / solutions[0].samples.row_weight)


def _scored(models: Sequence[LinearModel], rows: Rows) -> tuple[Array, Array, Array]:
    scores = np.hstack([part for model in models for part in model.linear_scores(rows.views)])
    return scores, (rows.views[1] @ np.arange(rows.views[1].shape[1])).astype(int), rows.weights


def task_of(
    target: Target, state: Any, data: PairedData | None, half_life: float | None
) -> Task | None:
    """Return the readout's task, if it has one. ``data`` are the rows that ``fit`` was given."""
    if target.classifies:
        return Task(rows=_training_rows(state, data, half_life))
    return None if target.predicts == "nothing" else Task(amounts=target.amounts)


def _training_rows(
    state: Any, data: PairedData | None, half_life: float | None
) -> TrainingRows | None:
    """Return the rows that a state keeps, or else a sample of those that ``fit`` was given."""
    state = getattr(state, "statistics", state)
    if isinstance(state, SufficientStatistics) and state.has_its_rows:
        return TrainingRows(partial(_of_kept, state), are_kept=True)
    if data is None:
        return None
    data = data.faded(half_life)
    if len(data) > _MOST_ROWS:
        sample = np.random.default_rng(0).choice(data.positions(), _MOST_ROWS, replace=False)
        data = data.subset(np.sort(sample))
    return TrainingRows(data.gathered, are_kept=False)


def _of_kept(state: SufficientStatistics, function: Any) -> list[Any]:
    return [
        function(Rows(joined(state.pending).views, block_weights(state.pending, state.half_life)))
    ]
