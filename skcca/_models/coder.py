"""What a trained coder needs to code X and to predict y."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from .._core.linalg import Array, Matrix, inverse_root
from .._core.outliers import ClipBounds
from .._core.projection import Projection
from .._core.records import stored_as
from .alignment import (
    Alignment,
    Compact,
    ReferenceScores,
    Spread,
    earlier_scores,
    narrowed_map,
    require_as_many,
)
from .lasso import Lasso
from .lda import Discriminant


@stored_as("encoder")
@dataclass(frozen=True)
class Encoder:
    """X's ``filters``, and the ``gram`` matrix of the atoms' X parts.

    Unit codes are for those parts stretched to length 1. Times ``factors`` they are the reported
    codes. The readout was learned from codes at the penalty ``alpha``.
    """

    fences: ClipBounds
    filters: Projection
    gram: Array
    positive: bool
    alpha: float
    _problems: dict[float, Lasso] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def factors(self) -> Array:
        """One over the length of each atom's X part."""
        return inverse_root(np.diag(self.gram))

    def targets(self, rows: Matrix) -> Array:
        """Return the rows' inner products with the stretched atoms."""
        return self.filters(self.fences.clip(rows)) * self.factors

    def problem(self, alpha: float) -> Lasso:
        """Return the problem whose solutions are unit codes. The last two asked for are kept."""
        if (problem := self._problems.get(alpha)) is None:
            problem = Lasso(self.gram * self.factors * self.factors[:, None], alpha, self.positive)
            if len(self._problems) > 1:
                self._problems.clear()
            self._problems[alpha] = problem
        return problem


@stored_as("code regression")
@dataclass(frozen=True)
class CodeRegression:
    """The least squares of y on unit codes, and y's ``variance`` to judge it by."""

    code_mean: Array
    slopes: Array
    y_mean: Array
    variance: Array

    def __call__(self, unit_codes: Array) -> Array:
        """Return the expected y."""
        return (unit_codes - self.code_mean) @ self.slopes + self.y_mean


@stored_as("code classifier")
@dataclass(frozen=True)
class CodeClassifier:
    """The sum of the evidence of X's clipped columns and of its unit codes, where each counts."""

    linear: Projection | None
    coded: Discriminant | None
    intercept: Array

    def __call__(
        self, rows: Matrix, fences: ClipBounds, encode: Callable[[Matrix], Array]
    ) -> Array:
        """Return each class's log probability, up to a constant."""
        decisions = np.tile(self.intercept, (rows.shape[0], 1))
        if self.linear:
            decisions += self.linear(fences.clip(rows))
        if self.coded:
            decisions += self.coded(encode(rows))
        return decisions


@stored_as("compact coder")
@dataclass(frozen=True)
class CoderModel(Compact):
    """The part of a trained coder that serves. Only labels have a ``classifier``."""

    encoder: Encoder
    regression: CodeRegression
    classifier: CodeClassifier | None
    means: tuple[Array, ...]
    alignment: Alignment | None = None

    @property
    def width(self) -> int:
        """The number of codes reported."""
        return self.alignment.turn.shape[1] if self.alignment else len(self.encoder.gram)

    def narrowed(self, std: Array, dtype: Any) -> Self:
        """Store the maps of X, whose columns have these spreads, in some precision."""
        encoder = replace(self.encoder, filters=narrowed_map(self.encoder.filters, std, dtype))
        classifier = self.classifier
        if classifier and classifier.linear:
            classifier = replace(classifier, linear=narrowed_map(classifier.linear, std, dtype))
        return replace(self, encoder=encoder, classifier=classifier)

    def aligned(self, atoms: Array, earlier: ReferenceScores) -> Self:
        """Give each earlier atom's place to the most similar of these. Zeros stay zeros."""
        view = Spread(0, self.encoder.filters, atoms * self.encoder.factors)
        cosines = earlier_scores([view], self.means[:1], earlier)[1]
        require_as_many(cosines)
        signs = np.ones_like(cosines) if self.encoder.positive else np.where(cosines < 0, -1.0, 1.0)
        pairs, turn = linear_sum_assignment(signs * cosines, maximize=True), np.zeros_like(cosines)
        turn[pairs] = signs[pairs]
        return replace(self, alignment=Alignment(turn, (), float((turn * cosines)[pairs].mean())))
