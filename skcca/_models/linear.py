"""The model of the linear two-view estimators."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from .._core.linalg import Array, Matrix
from .._core.projection import Projection
from .alignment import Alignment
from .lda import Discriminant
from .protocol import Lazy


@dataclass(frozen=True)
class Confounds:
    """Some ``columns`` of X, and the weights with which they enter y's scores once centred."""

    columns: Array
    y_weights: Array


class LinearReadout(NamedTuple):
    """The regression of y on X's scores, and their classifier if y is one-hot."""

    y_slopes: Lazy[Array]
    discriminant: Lazy[Any]


@dataclass(frozen=True)
class LinearModel:
    """Each view's projection on its canonical directions, and the readouts of X's scores.

    ``y_slopes`` is the regression of y on those scores, and ``discriminant`` their classifier. They
    are one of the ``readouts``, unless this is a compact copy, which keeps only the one that it
    needs. The reported scores are multiplied by their correlations to some ``power``, and aligned.
    """

    projections: tuple[Projection, ...]
    correlations: Array
    confounds: Confounds | None
    y_slopes: Lazy[Array] | None
    discriminant: Lazy[Discriminant] | None
    alignment: Alignment | None = field(default=None, kw_only=True)
    power: float = field(default=0.0, kw_only=True)
    readouts: Mapping[str, LinearReadout] = field(default_factory=dict, kw_only=True)
    _variants: dict[tuple[float, str], Self] = field(
        default_factory=dict, init=False, compare=False
    )

    def variant(self, power: float, readout: str) -> Self:
        """Return this model with a power and one of its readouts. The last one is kept."""
        if (model := self._variants.get((power, readout))) is None:
            y_slopes, discriminant = self.readouts.get(readout, (self.y_slopes, self.discriminant))
            model = replace(self, power=power, y_slopes=y_slopes, discriminant=discriminant)
            self._variants.clear()
            self._variants[power, readout] = model
        return model

    @property
    def width(self) -> int:
        """See :class:`Model`."""
        return self.alignment.rotation.shape[1] if self.alignment else len(self.correlations)

    @property
    def means(self) -> tuple[Array, ...]:
        """The rows of X and y whose reported scores are 0."""
        return self.alignment.origins if self.alignment else tuple(p.mean for p in self.projections)

    @property
    def score_factors(self) -> Array:
        """What takes the canonical scores to the reported ones, before any alignment."""
        return abs(self.correlations) ** self.power

    @cached_property
    def scorers(self) -> tuple[Projection, ...]:
        """See :class:`PairedModel`."""
        if (mixing := self._mixing) is None:
            return self.projections
        pairs = zip(self.projections, self.means, strict=True)
        return tuple(replace(projection, mean=mean, mixing=mixing) for projection, mean in pairs)

    @cached_property
    def confound_scorer(self) -> Projection | None:
        """See :class:`PairedModel`."""
        if (confounds := self.confounds) is None:
            return None
        return Projection(self.means[0], confounds.y_weights, confounds.columns, self._mixing)

    def linear_scores(self, views: Sequence[Matrix]) -> list[Array]:
        """See :class:`CompactModel`."""
        (x, y), confounds = views, self.confound_scorer
        return [self.scorers[0](x), self.scorers[1](y) + (confounds(x) if confounds else 0)]

    def canonical_scores(self, views: Sequence[Matrix]) -> list[Array]:
        """See :class:`PairedModel`."""
        return replace(self, alignment=None, power=0.0).linear_scores(views)

    def predict(self, rows: Matrix) -> Array:
        """See :class:`Model`."""
        assert self.y_slopes is not None
        x, y = self.projections
        return y.widen(self.y_slopes.get() @ x(rows).T).T + y.mean

    def decision_function(self, rows: Matrix) -> Array:
        """See :class:`Model`."""
        assert self.discriminant is not None
        return self.discriminant.get()(self.projections[0](rows))

    def coefficients(self, of_classes: bool) -> Array:
        """Return the slopes of ``predict``, or of ``decision_function``, with a row an output."""
        x, y = self.projections
        if of_classes:
            assert self.discriminant is not None
            return x.widen(x.weights @ self.discriminant.get().slopes).T
        assert self.y_slopes is not None
        return y.widen(self.y_slopes.get()) @ x.widen(x.weights).T

    @property
    def _mixing(self) -> Array | None:
        if self.alignment:
            return self.score_factors[:, None] * self.alignment.rotation
        return self.score_factors if self.power else None
