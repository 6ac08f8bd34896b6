"""The coder's two solvers.

The default is least squares on running averages, in the style of online EM. The paper's finds
codes by conjugate gradients, and then takes a gradient step on the log posterior.

Per row, and up to constants, the negative log posterior of the parameters is::

    0.5 tr(inv(Psi) R) + 0.5 log|Psi| + 0.5 (nu / n) log|Sigma| + 0.5 tr(inv(Sigma) Phi / n)

with ``R`` the residual covariance and ``Sigma = W W.T + Psi``. It is unbounded as ``Psi``
goes to 0, so ``Psi = L L.T + Phi / nu``, with ``L`` lower triangular. That floor is the ``Sigma``
that the prior likes best. With a lower one, the prior spends atoms on making up the difference, in
the directions where the data has least variance, and no row uses those atoms.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._core.linalg import Array, inverse_root
from .._core.records import stored
from .dictionary import CodedBlock, CodedRows, CodeMoments, Dictionary, blend
from .lasso import Lasso
from .noise import (
    Covariance,
    CovarianceSketch,
    LowRankNoise,
    Noise,
    divide,
    floored,
    log_det,
    outer,
    plus_diagonal,
    times,
)
from .state import CodingSettings, CodingSolver, CodingState

#: Atoms are held where they are with the force of this many rows.
_INERTIA = 10.0
#: How much the contrast between true and guessed labels counts beside least squares, and the
#: largest share of one block in it. Following it faster makes the atoms oscillate.
_CONTRAST_WEIGHT, _CONTRAST_RATE = 3.0, 0.07
#: Guessed labels mean little before this many steps.
_PLAIN_STEPS = 3
#: nu / n. The paper's choice, b = n - p - 1, makes it 1.
PRIOR_WEIGHT = 1.0
#: The atoms' step length, in units of the block's averaging rate.
_ATOM_STEP = 3.0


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


@stored("gradient factors")
@dataclass(frozen=True)
class GradientFactors:
    """Each view's Cholesky factor ``L``, and a running covariance of the codes.

    Low-rank noise has no such factor. A running sketch of the residual covariance stands for it.
    """

    roots: tuple[Covariance, ...]
    code_covariance: Array | None = None


@dataclass(frozen=True)
class GradientSolver(CodingSolver[GradientFactors]):
    """``solver="gradient"``.

    The noise's ``floor`` is in units of ``Phi / n``, and its step in those of the averaging rate.
    """

    floor: float = 1 / PRIOR_WEIGHT
    noise_step: float = 2.0

    def start(
        self, squares: tuple[Covariance, ...], priors: tuple[Array, ...]
    ) -> tuple[list[Noise], GradientFactors]:
        """Return the first noises, which explain the whole of each view, and the first state."""
        roots: list[Covariance] = []
        for square, prior in zip(squares, priors, strict=True):
            if isinstance(square, CovarianceSketch):
                roots.append(square)
                continue
            whole = plus_diagonal(square, 0.01 * prior) / (1 + PRIOR_WEIGHT)
            roots.append(np.sqrt(whole) if whole.ndim == 1 else np.linalg.cholesky(whole))
        return self.noises(roots, priors), GradientFactors(tuple(roots))

    def code(self, problem: Lasso, targets: Array) -> Array:
        """Return training codes, which need little precision."""
        return problem.conjugate_gradient(targets, 1e-2, 8)

    def update(
        self,
        state: CodingState[GradientFactors],
        rows: CodedRows,
        block: CodedBlock,
        settings: CodingSettings,
    ) -> tuple[list[Array], list[Noise], GradientFactors]:
        """Return the new atoms, noises and state. Steps are scaled so that they have no unit."""
        dictionary, old = rows.dictionary, state.solver_state
        assert old is not None
        atom_gradients, root_gradients = gradients(dictionary, old.roots, block)
        covariance = block.codes.covariance
        if old.code_covariance is not None:
            covariance = blend(old.code_covariance, covariance, block.rate)
        # An atom's curvature is its code's variance, plus about 1/2 from the prior.
        curvature = covariance + np.diag(0.1 + np.diag(block.codes.covariance))
        scale = inverse_root(np.diag(curvature))
        steepest = np.linalg.eigvalsh(curvature * scale * scale[:, None])[-1]
        lengths = min(_ATOM_STEP * block.rate, 1.5 / steepest) * scale**2
        parts = zip(dictionary.atoms, dictionary.noises, atom_gradients, strict=True)
        atoms = [
            old_atoms - times(noise, gradient) * lengths for old_atoms, noise, gradient in parts
        ]
        roots = tuple(
            blend(root, block.codes.residual(side, dictionary.atoms[side], square), block.rate)
            if gradient is None
            else _step_root(root, gradient, self.noise_step * block.rate)
            for side, (root, gradient, square) in enumerate(
                zip(old.roots, root_gradients, block.squares, strict=True)
            )
        )
        return atoms, self.noises(roots, block.priors), GradientFactors(roots, covariance)

    def rescale(self, solver_state: GradientFactors, factors: Array) -> GradientFactors:
        """Follow a change in the codes' units. A factor of 0 forgets an atom."""
        assert solver_state.code_covariance is not None
        return GradientFactors(
            solver_state.roots, solver_state.code_covariance * factors * factors[:, None]
        )

    def extra_cost(self, dictionary: Dictionary, priors: tuple[Array, ...]) -> float:
        """Return the prior's cost beyond ``0.5 tr(inv(Psi) Phi / n)``."""
        inner = plus_diagonal(dictionary.gram(), np.ones(dictionary.atoms[0].shape[1]))
        pairs = zip(dictionary.filters, priors, strict=True)
        x_load, y_load = (f.T @ (prior[:, None] * f) for f, prior in pairs)
        relief = np.trace(divide(inner, x_load + y_load))
        return (PRIOR_WEIGHT * sum(map(log_det, (inner, *dictionary.noises))) - float(relief)) / 2

    def noises(self, roots: Sequence[Covariance], priors: Sequence[Array]) -> list[Noise]:
        """Return each view's ``Psi``."""
        pairs = zip(roots, priors, strict=True)
        return [floored(_above_floor(root), self.floor * prior) for root, prior in pairs]


def _above_floor(root: Covariance) -> Covariance:
    """Return ``L L.T``. For a sketch, that is about where the gradient for ``L`` would vanish."""
    if isinstance(root, CovarianceSketch):
        return 1 / (1 + PRIOR_WEIGHT) * root
    return root**2 if root.ndim == 1 else root @ root.T


def gradients(
    dictionary: Dictionary, roots: Sequence[Array], block: CodedBlock
) -> tuple[list[Array], list[Array | None]]:
    """Return the gradients of the negative log posterior for each view's ``W``, and any ``L``.

    Woodbury's identity gives ``inv(Sigma) = inv(Psi) - E F.T``, with the filters ``F`` and
    ``E = inv(Sigma) W``, so no matrix spans both views.
    """
    gram = dictionary.gram()
    core = np.linalg.inv(np.eye(len(gram)) + gram)
    images = [filters @ core for filters in dictionary.filters]
    pressed = [prior[:, None] * image for prior, image in zip(block.priors, images, strict=True)]
    with_filters = sum(f.T @ p for f, p in zip(dictionary.filters, pressed, strict=True))
    atom_gradients = []
    root_gradients: list[Array | None] = []
    for side, (atoms, noise, filters) in enumerate(
        zip(dictionary.atoms, dictionary.noises, dictionary.filters, strict=True)
    ):
        if isinstance(noise, LowRankNoise):
            solve: Callable[[Array], Array] = noise.solve
        else:
            precision = 1 / noise if noise.ndim == 1 else divide(noise, np.eye(len(noise)))
            solve = partial(times, precision)
        pulled = solve(pressed[side])
        unexplained = block.codes.cross(side) - atoms @ block.codes.covariance
        atom_gradients.append(
            PRIOR_WEIGHT * images[side]
            - (pulled - images[side] @ with_filters)
            - solve(unexplained)
        )
        if isinstance(noise, LowRankNoise):
            root_gradients.append(None)
            continue
        load = plus_diagonal(
            block.codes.residual(side, atoms, block.squares[side]), block.priors[side]
        )
        half = pulled - (PRIOR_WEIGHT * images[side] + filters @ (core @ with_filters)) / 2
        low_rank = outer(half, filters, noise)
        sandwich = precision * load * precision if noise.ndim == 1 else precision @ load @ precision
        doubled = (1 + PRIOR_WEIGHT) * precision - sandwich + low_rank + low_rank.T
        root = roots[side]
        root_gradients.append(doubled * root if noise.ndim == 1 else np.tril(doubled @ root))
    return atom_gradients, root_gradients


def _step_root(root: Array, gradient: Array, length: float) -> Array:
    """Move ``L`` by a relative change, held below one half in norm."""
    if root.ndim == 1:
        return root * (1 - np.clip(length * root * gradient, -0.5, 0.5))
    relative = np.tril(root.T @ gradient)
    change = length * (relative + np.tril(relative, -1))
    probe = np.cos(np.arange(len(root)))
    for _ in range(5):
        probe = change.T @ (change @ (probe / (np.linalg.norm(probe) + 1e-300)))
    return root - root @ change / max(2 * float(np.linalg.norm(probe)) ** 0.5, 1.0)
