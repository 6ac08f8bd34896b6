"""The model of the linear two-view estimators."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from .._core.linalg import Array, column_dot, reciprocal
from .._core.projection import Projection
from .._core.records import stored_as
from .._solvers.solution import Confounds, Solution
from .alignment import (
    Alignment,
    Compact,
    ReferenceScores,
    Spread,
    narrowed,
    narrowed_map,
    rotated,
)
from .lda import Discriminant


@stored_as("compact pair")
@dataclass(frozen=True)
class LinearModel(Compact):
    """The part of a :class:`Solution` that serves. Labels have a ``discriminant``, not slopes."""

    projections: tuple[Projection, ...]
    correlations: Array
    confounds: Confounds | None
    y_slopes: Array | None
    discriminant: Discriminant | None
    alignment: Alignment | None = field(default=None, kw_only=True)

    @classmethod
    def of(cls, solution: Solution, has_labels: bool, dtype: Any, **more: Any) -> Self:
        """Keep what serves."""
        y_sizes = reciprocal(solution.views[1].std)
        return cls(
            tuple(narrowed_map(view.project, view.std, dtype) for view in solution.views),
            solution.correlations,
            solution.confounds,
            None if has_labels else narrowed(solution.y_slopes, y_sizes, dtype),
            solution.discriminant if has_labels else None,
            **more,
        )

    def aligned(self, solution: Solution, factors: Array, earlier: ReferenceScores) -> Self:
        """Turn the scores, which are reported times ``factors``, into an earlier model's axes."""
        views = [
            # A view's covariance is with scores of unit variance, which its weights may not give.
            Spread(
                side,
                view.project.then(factors),
                view.covariance * (factors * column_dot(view.weights, view.covariance)),
            )
            for side, view in enumerate(solution.views)
        ]
        return replace(self, alignment=rotated(views, solution.means, earlier))

    @property
    def means(self) -> tuple[Array, ...]:
        """The rows of X and y whose reported scores are 0."""
        return tuple(projection.mean for projection in self.reported)

    @property
    def width(self) -> int:
        """The number of scores reported."""
        return self.alignment.turn.shape[1] if self.alignment else len(self.correlations)

    @cached_property
    def reported(self) -> tuple[Projection, ...]:
        """The maps to the reported scores, before any factors and turn."""
        if self.alignment is None:
            return self.projections
        pairs = zip(self.projections, self.alignment.origins, strict=True)
        return tuple(replace(projection, mean=origin) for projection, origin in pairs)
