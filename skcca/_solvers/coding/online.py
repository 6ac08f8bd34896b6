"""The default solver: least squares on running averages, in the style of online EM."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..._core.linalg import Array
from ..._core.records import stored
from ..._models.lasso import Lasso
from .covariance import Covariance, Noise, floored
from .dictionary import CodedBlock, CodedRows, CodeMoments, Dictionary, blend
from .state import CodingSettings, CodingSolver, CodingState

#: Atoms are held where they are with the force of this many rows.
_INERTIA = 10.0
#: How much the contrast between true and guessed labels counts beside least squares, and the
#: largest share of one block in it. Following it faster makes the atoms oscillate.
_CONTRAST_WEIGHT, _CONTRAST_RATE = 3.0, 0.07
#: Guessed labels mean little before this many steps.
_PLAIN_STEPS = 3


@stored("online averages")
@dataclass(frozen=True)
class OnlineAverages:
    """Running moments of the codes and of each view, and the running contrast."""

    codes: CodeMoments
    squares: tuple[Covariance, ...]
    contrast: Array | float


class OnlineSolver(CodingSolver[OnlineAverages]):
    """``solver="online"``."""

    def start(
        self, squares: tuple[Covariance, ...], priors: tuple[Array, ...]
    ) -> tuple[list[Noise], None]:
        """Return the first noises, which are the views' whole covariances, and no averages."""
        return [floored(s, prior) for s, prior in zip(squares, priors, strict=True)], None

    def code(self, problem: Lasso, targets: Array) -> Array:
        """Return training codes, which need little precision."""
        return problem.split(targets, 1e-2, 4)[0]

    def update(
        self,
        state: CodingState[OnlineAverages],
        rows: CodedRows,
        block: CodedBlock,
        settings: CodingSettings,
    ) -> tuple[list[Array], list[Noise], OnlineAverages]:
        """Return the new atoms, noises and averages. With labels, the contrast joins in."""
        contrast: Array | float = 0.0
        if state.labelled and settings.label_contrast and state.n_steps >= _PLAIN_STEPS:
            rng = np.random.default_rng([settings.seed, state.n_steps])
            contrast = label_contrast(
                rows,
                block.codes,
                state.stats.columns[1].mean,
                settings.transform_alpha,
                self.code,
                rng,
            )
        return least_squares(rows.dictionary, state.solver_state, block, contrast)

    def rescale(self, solver_state: OnlineAverages, factors: Array) -> OnlineAverages:
        """Follow a change in the codes' units. A factor of 0 forgets an atom."""
        contrast = solver_state.contrast * (factors > 0) if np.any(solver_state.contrast) else 0.0
        return OnlineAverages(solver_state.codes.scaled(factors), solver_state.squares, contrast)

    def extra_cost(self, dictionary: Dictionary, priors: tuple[Array, ...]) -> float:
        """Return 0, as ``0.5 tr(inv(Psi) Phi / n)`` is all of this prior's cost."""
        return 0.0


def least_squares(
    dictionary: Dictionary,
    old: OnlineAverages | None,
    block: CodedBlock,
    contrast: Array | float = 0.0,
) -> tuple[list[Array], list[Noise], OnlineAverages]:
    """Mix a block into the running averages; return the new atoms, noises and averages."""
    new = OnlineAverages(block.codes, block.squares, contrast)
    if old is not None:
        pairs = zip(old.squares, block.squares, strict=True)
        squares = tuple(blend(before, now, block.rate) for before, now in pairs)
        rate = min(block.rate, _CONTRAST_RATE)
        contrast = (1 - rate) * old.contrast + rate * contrast
        new = OnlineAverages(old.codes.toward(block.codes, block.rate), squares, contrast)
    covariance = new.codes.covariance
    inertia = _INERTIA / block.window + 1e-10 * np.trace(new.codes.square)
    inverse = np.linalg.inv(covariance + inertia * np.eye(len(covariance)))
    atoms, noises = [], []
    for side, (square, prior) in enumerate(zip(new.squares, block.priors, strict=True)):
        atoms.append((new.codes.cross(side) + inertia * dictionary.atoms[side]) @ inverse)
        noises.append(floored(new.codes.residual(side, atoms[side], square), prior))
    if np.any(new.contrast):
        damped = covariance + (np.diag(covariance).mean() + inertia) * np.eye(len(covariance))
        atoms[0] += _CONTRAST_WEIGHT * new.contrast @ np.linalg.inv(damped)
    return atoms, noises, new


def guessed_labels(
    x_codes: Array, y_atoms: Array, y_mean: Array, rng: np.random.Generator
) -> Array:
    """Draw one class a row, in proportion to the y that its centred code reconstructs."""
    chances = np.maximum(x_codes @ y_atoms.T + y_mean, 1e-9)
    return (np.log(chances) + rng.gumbel(size=chances.shape)).argmax(axis=1)


def label_contrast(
    rows: CodedRows,
    true: CodeMoments,
    y_mean: Array,
    transform_alpha: float,
    code: Callable[[Lasso, Array], Array],
    rng: np.random.Generator,
) -> Array:
    """Return the gradient for X's atoms under the true labels, less that under guessed ones.

    ``true`` has the moments of the rows' codes, and ``code`` is the function that made those.
    """
    dictionary, y_filters = rows.dictionary, rows.dictionary.filters[1]
    x_problem, factors = dictionary.x_problem(transform_alpha, rows.problem.positive)
    x_codes = code(x_problem, rows.x_targets * factors) * factors
    labels = guessed_labels(x_codes - rows.weights.T @ x_codes, dictionary.atoms[1], y_mean, rng)
    codes = code(rows.problem, rows.x_targets + y_filters[labels] - y_mean @ y_filters)
    guessed = rows.moments(codes, 1)
    explained = dictionary.atoms[0] @ (true.covariance - guessed.covariance)
    return true.cross(0) - guessed.cross(0) - explained
