"""The joint sparse coding model: each view is ``W z`` plus Gaussian noise ``Psi``."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._core.centered import Centered
from .._core.linalg import Array, column_dot, inverse_root
from .._core.records import stored
from .lasso import Lasso
from .noise import Covariance, Noise, divide, symmetric_outer


@stored("dictionary")
@dataclass(frozen=True)
class Dictionary:
    """Each view's atoms ``W`` (features by atoms), noise ``Psi``, and filters ``inv(Psi) W``.

    Atoms have length 1 in the noise's metric, so a penalty is a threshold in noise
    standard deviations.
    """

    atoms: tuple[Array, ...]
    noises: tuple[Noise, ...]
    filters: tuple[Array, ...]

    @classmethod
    def normalised(
        cls, atoms: Sequence[Array], noises: Sequence[Noise]
    ) -> tuple["Dictionary", Array]:
        """Scale the atoms to length 1; also return the lengths that they had."""
        filters = [divide(noise, part) for noise, part in zip(noises, atoms, strict=True)]
        squares = column_dot(atoms[0], filters[0]) + column_dot(atoms[1], filters[1])
        scale = inverse_root(squares)
        unit = cls(
            tuple(a * scale for a in atoms), tuple(noises), tuple(f * scale for f in filters)
        )
        return unit, squares * scale

    def gram(self) -> Array:
        """Return the atoms' inner products over both views."""
        return self.atoms[0].T @ self.filters[0] + self.atoms[1].T @ self.filters[1]

    def targets_by_view(self, views: Sequence[Centered]) -> list[Array]:
        """Return the inner products of each view's rows with its part of the atoms."""
        return [view.dot(filters) for view, filters in zip(views, self.filters, strict=True)]

    def targets(self, views: Sequence[Centered]) -> Array:
        """Return the inner products of paired rows with the atoms."""
        x_targets, y_targets = self.targets_by_view(views)
        return x_targets + y_targets

    def x_problem(self, alpha: float, positive: bool) -> tuple[Lasso, Array]:
        """Return the problem of coding from X alone, and the factors that it puts on atoms.

        Their X parts are stretched to length 1. An atom that lies mostly in y would
        otherwise never pass the threshold.
        """
        gram = self.atoms[0].T @ self.filters[0]
        factors = inverse_root(np.diag(gram))
        gram = gram * factors * factors[:, None]
        return Lasso(gram, alpha, positive, len(self.atoms[0])), factors


@stored("code moments")
@dataclass(frozen=True)
class CodeMoments:
    """Weighted means of the codes, their products, and their products with centred views.

    The products carry an extra constant code, last, so they hold the views' means too.
    """

    square: Array
    products: tuple[Array, ...]

    @classmethod
    def of(
        cls, codes: Array, views: Sequence[Centered], weights: Array, centred: bool = True
    ) -> "CodeMoments":
        """Summarise a block whose ``weights``, a column, sum to 1.

        Unless ``centred``, the constant is 0, so covariances are about the code 0.
        """
        codes = np.column_stack([codes, np.full(len(codes), float(centred))])
        weighted = weights * codes
        return cls(codes.T @ weighted, tuple(view.tdot(weighted) for view in views))

    def toward(self, new: "CodeMoments", rate: float) -> "CodeMoments":
        """Mix in newer moments."""
        pairs = zip(self.products, new.products, strict=True)
        products = tuple(blend(old, fresh, rate) for old, fresh in pairs)
        return CodeMoments(blend(self.square, new.square, rate), products)

    def scaled(self, factors: Array) -> "CodeMoments":
        """Return the moments of the codes times ``factors``."""
        factors = np.append(factors, 1.0)
        square = self.square * factors * factors[:, None]
        return CodeMoments(square, tuple(product * factors for product in self.products))

    def recentred(self, shifts: Sequence[Array]) -> "CodeMoments":
        """Return the moments with views whose centres have moved by ``shifts``."""
        pairs = zip(self.products, shifts, strict=True)
        products = tuple(product - np.outer(shift, self.square[-1]) for product, shift in pairs)
        return CodeMoments(self.square, products)

    @property
    def mean(self) -> Array:
        """The mean code."""
        return self.square[-1, :-1]

    @property
    def covariance(self) -> Array:
        """The covariance of the codes."""
        return self.square[:-1, :-1] - np.outer(self.mean, self.mean)

    def cross(self, side: int) -> Array:
        """Return a view's covariance with the codes."""
        return self.products[side][:, :-1] - np.outer(self.products[side][:, -1], self.mean)

    def residual(self, side: int, atoms: Array, square: Covariance) -> Covariance:
        """Return the mean square of what ``atoms`` leave of a view with this mean ``square``.

        Codes count as their departure from the mean code.
        """
        return square - symmetric_outer(
            atoms, self.cross(side) - atoms @ self.covariance / 2, square
        )


def blend(old: Covariance, new: Covariance, rate: float) -> Covariance:
    """Return a running average after one more term."""
    mixed = (1 - rate) * old
    mixed += rate * new
    return mixed


@dataclass(frozen=True)
class CodedRows:
    """A block's centred rows, their codes, and how those were found.

    ``weights`` is a column that sums to 1, and ``x_targets`` X's part of the problem's targets.
    If ``centred``, atoms are fitted to the codes less their mean.
    """

    views: tuple[Centered, ...]
    weights: Array
    dictionary: Dictionary
    problem: Lasso
    x_targets: Array
    codes: Array
    centred: bool

    def moments(self, codes: Array, n_views: int = 2) -> CodeMoments:
        """Summarise these or other codes of the rows, with the first ``n_views`` views."""
        return CodeMoments.of(codes, self.views[:n_views], self.weights, self.centred)


@dataclass(frozen=True)
class CodedBlock:
    """A coded block's moments, and how much it should count.

    ``squares`` are the views' mean squares and ``priors`` the diagonals of ``Phi / n``.
    ``rate`` is the block's share of a running average over ``window`` rows.
    """

    codes: CodeMoments
    squares: tuple[Covariance, ...]
    priors: tuple[Array, ...]
    rate: float
    window: float
