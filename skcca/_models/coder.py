"""What a trained coder needs to code X and to predict y."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from scipy.optimize import linear_sum_assignment

from .._core.linalg import Array, Matrix, inverse_root
from .._core.outliers import ClipBounds
from .._core.projection import Projection
from .._core.records import Lazy, stored
from .alignment import Alignment, ReferenceScores, Spread, earlier_scores, require_as_many
from .lasso import Lasso
from .lda import Discriminant


@stored("encoder", fences="bounds")
@dataclass(frozen=True)
class Encoder:
    """X's ``filters``, and the ``gram`` matrix of the atoms' X parts.

    Unit codes are for those parts stretched to length 1. Times ``factors`` they are the reported
    codes. The readout was learned from codes at the penalty ``alpha``.
    """

    bounds: ClipBounds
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
        return self.filters(self.bounds.clip(rows)) * self.factors

    def problem(self, alpha: float) -> Lasso:
        """Return the problem whose solutions are unit codes. The last two asked for are kept."""
        if (problem := self._problems.get(alpha)) is None:
            gram = self.gram * self.factors * self.factors[:, None]
            problem = Lasso(gram, alpha, self.positive, len(self.filters.mean))
            if len(self._problems) > 1:
                self._problems.clear()
            self._problems[alpha] = problem
        return problem


@stored("code regression")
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


@stored("code classifier")
@dataclass(frozen=True)
class CodeReadout:
    """The sum of linear maps of X's clipped columns and of its unit codes, where each counts."""

    linear: Projection | None
    coded: Discriminant | None
    intercept: Array

    def __call__(
        self, rows: Matrix, bounds: ClipBounds, encode: Callable[[Matrix], Array]
    ) -> Array:
        """Return the expected y, or each class's log probability up to a constant."""
        decisions = np.tile(self.intercept, (rows.shape[0], 1))
        if self.linear:
            decisions += self.linear(bounds.clip(rows))
        if self.coded:
            decisions += self.coded(encode(rows))
        return decisions


@stored("compact coder", without="tol n_jobs")
@dataclass(frozen=True)
class CoderModel:
    """Codes X, and reads y by a ``classifier`` or a ``regressor``.

    The ``regression`` is that on the codes alone. Codes are found to the tolerance ``tol``,
    in ``n_jobs`` threads.
    """

    encoder: Encoder
    regression: CodeRegression
    classifier: Lazy[CodeReadout] | None
    regressor: Lazy[CodeReadout] | None
    means: tuple[Array, ...]
    alignment: Alignment | None = None
    tol: float = 1e-5
    n_jobs: int | None = None

    @property
    def width(self) -> int:
        return self.alignment.rotation.shape[1] if self.alignment else len(self.encoder.gram)

    def transform(self, rows: Matrix, alpha: float) -> Array:
        """Return the reported codes, at the penalty ``alpha``."""
        return self._reordered(self._unit_codes(rows, alpha) * self.encoder.factors)

    def predict(self, rows: Matrix) -> Array:
        return self._read(self.regressor, rows) if self.regressor else self.predict_by_codes(rows)

    def predict_by_codes(self, rows: Matrix) -> Array:
        """Return the y that the codes alone predict."""
        return self.regression(self._unit_codes(rows, self.encoder.alpha))

    def decision_function(self, rows: Matrix) -> Array:
        assert self.classifier is not None
        return self._read(self.classifier, rows)

    def linear_scores(self, views: Sequence[Matrix]) -> list[Array]:
        return [self._reordered(self.encoder.filters(views[0]) * self.encoder.factors)]

    def matched(self, atoms: Array, earlier: ReferenceScores) -> Alignment:
        """Match these atoms to an earlier model's, by the Hungarian method on their cosines."""
        view = Spread(0, self.encoder.filters, atoms * self.encoder.factors)
        cosines = earlier_scores([view], self.means[:1], earlier)[1]
        require_as_many(cosines)
        signs = np.ones_like(cosines) if self.encoder.positive else np.where(cosines < 0, -1.0, 1.0)
        pairs = linear_sum_assignment(signs * cosines, maximize=True)
        permutation = np.zeros_like(cosines)
        permutation[pairs] = signs[pairs]
        return Alignment(permutation, (), float((signs * cosines)[pairs].mean()))

    def _read(self, readout: Lazy[CodeReadout], rows: Matrix) -> Array:
        encode = partial(self._unit_codes, alpha=self.encoder.alpha)
        return readout.get()(rows, self.encoder.bounds, encode)

    def _unit_codes(self, rows: Matrix, alpha: float) -> Array:
        targets = self.encoder.targets(rows)
        return self.encoder.problem(alpha).solve_in_threads(targets, self.tol, self.n_jobs)

    def _reordered(self, codes: Array) -> Array:
        return codes @ self.alignment.rotation if self.alignment else codes
