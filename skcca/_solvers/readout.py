"""Making the corrected readout of a solution, or of several that share one y."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._base.model import ONE_VIEW, FixedReadout, LinearModel, Readout
from .._core.linalg import Array, column_dot, reciprocal, whitener
from .._core.records import Lazy
from .._core.rows import Rows
from .._inputs.params import Options
from .._models.lda import are_shares
from .._models.readout import LeftOutFit, ScoredRows, Stack, StackedReadout
from .held_out import discounted
from .solution import MOST_ODDS, Fits, Solution, ViewSolution
from .tuning import SHARES

#: Applies a function to each chunk of some rows, and lists the results.
Gather = Callable[[Callable[[Rows], Any]], Iterable[Any]]
#: Of the ridges that explain as much up to this share, the nearest to the model's own is taken.
_TIE = 0.01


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
