"""Lasso codes for a whole batch, from the Gram matrix of atoms of length 1.

Each row of ``targets`` poses ``min 0.5 z G z - target z + alpha |z|_1``. Rows stop one by
one, on their own optimality residual, so a code does not depend on its batch.
"""

from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from scipy import linalg, optimize

from .._core.linalg import Array, reciprocal

# Douglas-Rachford splitting: its coupling, relaxation, and iterations between checks.
_COUPLING, _RELAXATION, _CHECK_PERIOD = 0.6, 1.85, 10
#: Rows are iterated in groups of about this many values, which stay in the cache.
_GROUP_VALUES = 2**16
#: With this many atoms, the first checks run in single precision if the tolerance allows.
_SINGLE_ATOMS, _SINGLE_TOL, _SINGLE_CHECKS = 64, 5e-6, 12
_CG_STEPS, _HALVINGS = 6, 8
#: Two thin products are faster than a square one from this many atoms a unit of rank.
_FACTORED_ATOMS = 3
#: A multiple of the identity, and then the factors of a matrix that is added to it.
_Factors = tuple[Any, ...]


@dataclass(frozen=True)
class Lasso:
    """A coding problem, with any known bound on its rank. Methods return codes with exact zeros."""

    gram: Array
    alpha: float
    positive: bool
    most_rank: float = np.inf

    def residual(self, codes: Array, targets: Array) -> Array:
        """Return each row's largest violation of the optimality conditions."""
        return abs(self._steepest(codes, targets - codes @ self.gram)).max(axis=1)

    def solve(self, targets: Array, tol: float) -> Array:
        """Return codes whose residual is at most ``tol`` times the row's largest target."""
        codes, unfinished = self.split(targets, tol, 30)
        for row in unfinished:
            codes[row] = self._active_set(targets[row])
        return codes

    def solve_in_threads(self, targets: Array, tol: float, n_jobs: int | None) -> Array:
        """Do the same, with the rows shared among joblib's threads."""
        if len(targets) == 1 or (n_threads := effective_n_jobs(n_jobs)) == 1:
            return self.solve(targets, tol)
        parts = np.array_split(targets, min(n_threads, len(targets)))
        jobs = (delayed(self.solve)(part, tol) for part in parts)
        return np.concatenate(Parallel(n_jobs=len(parts), prefer="threads")(jobs))

    def split(self, targets: Array, tol: float, max_checks: int) -> tuple[Array, list[int]]:
        """Run Douglas-Rachford splitting; return the codes and the rows short of ``tol``."""
        codes, unfinished = np.zeros_like(targets), []
        size = max(_GROUP_VALUES // len(self.gram), 16)
        for start in range(0, len(targets), size):
            rows, point = np.arange(start, min(start + size, len(targets))), None
            rounds: list[tuple[type, int]] = [(np.float64, max_checks)]
            moderate = max(abs(targets[rows]).max(), self.alpha) < 1e15
            if len(self.gram) >= _SINGLE_ATOMS and tol >= _SINGLE_TOL and moderate:
                single = min(max_checks, _SINGLE_CHECKS)
                rounds = [(np.float32, single), (np.float64, max_checks - single)]
            for dtype, n_checks in rounds:
                goal: Array = targets[rows].astype(dtype)
                rows, point = self._iterate(goal, point, rows, codes, tol, n_checks)
            unfinished += rows.tolist()
        return codes, unfinished

    def _iterate(
        self, goal: Array, point: Array | None, rows: Array, codes: Array, tol: float, n_checks: int
    ) -> tuple[Array, Array]:
        """Iterate in ``goal``'s precision, filling ``codes[rows]``; return what is unfinished."""
        inverse, reflection, gram = (
            partial(_times, factors=factors) for factors in self._operators[goal.dtype.type]
        )
        allowed = tol * abs(goal).max(axis=1)
        # For non-negative codes the penalty is linear, and joins the targets.
        drive = inverse(goal - self.alpha * self.positive)
        limit = 0.0 if self.positive else self.alpha / _COUPLING
        point = drive.copy() if point is None else point.astype(goal.dtype)
        for _ in range(n_checks):
            if not len(rows):
                break
            for _ in range(_CHECK_PERIOD):
                mirrored = abs(point) if self.positive else point - 2 * point.clip(-limit, limit)
                point *= 1 - _RELAXATION / 2
                point += drive
                point += reflection(mirrored)
            codes[rows] = current = self._shrink(point, limit)
            left = abs(self._steepest(current, goal - gram(current))).max(axis=1) > allowed
            if not left.all():
                rows, goal, allowed, drive, point = (
                    part[left] for part in (rows, goal, allowed, drive, point)
                )
        return rows, point

    def conjugate_gradient(self, targets: Array, tol: float, max_rounds: int) -> Array:
        """Return codes by conjugate gradient on an active set, as the paper's solver needs.

        Each round takes one proximal step, which picks the signs, and then minimises over
        the non-zero codes, backing off until the objective is no worse.
        """
        codes, rows = np.zeros_like(targets), np.arange(len(targets))
        step = 1 / max(np.linalg.eigvalsh(self.gram)[-1], 1.0)
        allowed = tol * abs(targets).max(axis=1)
        for _ in range(max_rounds):
            goal, z = targets[rows], codes[rows]
            z = self._shrink(z + step * (goal - z @ self.gram), step * self.alpha)
            signs = np.sign(z)
            move = self._minimise_on(z != 0, goal - z @ self.gram - self.alpha * signs)
            value, trying = self.objective(z, goal), np.arange(len(z))
            for halving in range(_HALVINGS):
                trial = z[trying] + move[trying] / 2**halving
                trial[trial * signs[trying] <= 0] = 0.0
                better = self.objective(trial, goal[trying]) <= value[trying]
                z[trying[better]], trying = trial[better], trying[~better]
            codes[rows] = z
            rows = rows[self.residual(z, goal) > allowed[rows]]
            if not len(rows):
                break
        return codes

    def objective(self, codes: Array, targets: Array) -> Array:
        """Return each row's objective."""
        smooth = _row_dot(codes, codes @ self.gram / 2 - targets)
        return smooth + self.alpha * abs(codes).sum(axis=1)

    def _minimise_on(self, free: Array, descent: Array) -> Array:
        """Return a few conjugate-gradient steps' move, for each row on its free codes."""
        residual = descent * free
        move, direction, size = np.zeros_like(residual), residual, _row_dot(residual, residual)
        for _ in range(_CG_STEPS):
            bent = direction @ self.gram * free + 1e-8 * direction
            length = (size * reciprocal(_row_dot(direction, bent)))[:, None]
            move += length * direction
            residual = residual - length * bent
            before, size = size, _row_dot(residual, residual)
            direction = residual + (size * reciprocal(before))[:, None] * direction
        return move

    def _shrink(self, values: Array, threshold: float) -> Array:
        if self.positive:
            return np.maximum(values - threshold, 0.0)
        return values - values.clip(-threshold, threshold)

    def _steepest(self, codes: Array, descent: Array) -> Array:
        """Return the subgradient of least norm, negated."""
        if self.positive:
            descent -= self.alpha
            return np.maximum(descent, descent * (codes > 0))
        return np.where(
            codes, descent - self.alpha * np.sign(codes), self._shrink(descent, self.alpha)
        )

    @cached_property
    def _operators(self) -> dict[type, list[_Factors]]:
        """The splitting's matrices. Of atoms that far outnumber the columns, they are factored."""
        size, half = len(self.gram), _RELAXATION / 2
        if _FACTORED_ATOMS * self.most_rank > size:
            inverse = _RELAXATION * np.linalg.inv(self.gram + _COUPLING * np.eye(size))
            dense = inverse, _COUPLING * inverse - half * np.eye(size), self.gram
            operators: list[_Factors] = [(0.0, matrix) for matrix in dense]
        else:
            tests = np.random.default_rng(0).standard_normal((size, int(self.most_rank)))
            basis = np.linalg.qr(self.gram @ tests)[0]
            values, axes = np.linalg.eigh(basis.T @ self.gram @ basis)
            axes, drops = basis @ axes, _RELAXATION * values / (values + _COUPLING)
            parts = (_RELAXATION / _COUPLING, -drops / _COUPLING), (half, -drops), (0.0, values)
            operators = [(shift, axes * gains, axes.T) for shift, gains in parts]
        return {
            kind: [(shift, *(part.astype(kind) for part in rest)) for shift, *rest in operators]
            for kind in (np.float32, np.float64)
        }

    @cached_property
    def _root(self) -> Array:
        gram = self.gram if self.positive else np.kron([[1, -1], [-1, 1]], self.gram)
        return linalg.cholesky(gram + 1e-11 * np.eye(len(gram)))

    def _active_set(self, target: Array) -> Array:
        """Solve one row exactly. Nearly dependent atoms, which slow splitting, need this."""
        linear = (target if self.positive else np.append(target, -target)) - self.alpha
        goal = linalg.solve_triangular(self._root, linear, trans="T")
        code = optimize.nnls(self._root, goal, maxiter=100 * len(goal))[0]
        return code if self.positive else code[: len(target)] - code[len(target) :]


def _times(rows: Array, factors: _Factors) -> Array:
    shift, *matrices = factors
    product: Array = reduce(np.matmul, matrices, rows)
    return product + shift * rows if shift else product


def _row_dot(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->i", a, b)
