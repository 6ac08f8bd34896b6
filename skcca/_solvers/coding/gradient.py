"""The paper's solver: conjugate-gradient codes, then a gradient step on the log posterior.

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

from ..._core.linalg import Array, inverse_root
from ..._core.records import stored
from ..._models.lasso import Lasso
from .covariance import (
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
from .dictionary import CodedBlock, CodedRows, Dictionary, blend
from .state import CodingSettings, CodingSolver, CodingState

#: nu / n. The paper's choice, b = n - p - 1, makes it 1.
PRIOR_WEIGHT = 1.0
#: The atoms' step length, in units of the block's averaging rate.
_ATOM_STEP = 3.0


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
