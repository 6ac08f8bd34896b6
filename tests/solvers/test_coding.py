"""The mathematics of sparse covariance coding, against plain formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg
from sklearn import linear_model

from skcca._core.centered import Centered
from skcca._solvers.coding import gradient
from skcca._solvers.coding.lasso import Lasso
from skcca._solvers.coding.model import CodedBlock, CodeMoments, Dictionary


@pytest.mark.parametrize("full", [True, False])
def test_the_papers_gradients_agree_with_finite_differences(full):
    rng, widths, n = np.random.default_rng(0), (4, 3), 30
    views = [rng.standard_normal((n, width)) for width in widths]
    views = [view - view.mean(axis=0) for view in views]
    codes = rng.laplace(size=(n, 5))
    atoms = [rng.standard_normal((width, 5)) for width in widths]
    roots = [
        np.tril(rng.uniform(0.5, 1, (w, w))) if full else rng.uniform(0.5, 1, w) for w in widths
    ]
    priors = tuple(rng.uniform(0.1, 0.5, width) for width in widths)

    def negative_log_posterior():
        root = linalg.block_diag(*(r if full else np.diag(r) for r in roots))
        W, phi = np.vstack(atoms), np.diag(np.concatenate(priors))
        psi = root @ root.T + phi
        residual = np.hstack(views) - (codes - codes.mean(axis=0)) @ W.T
        sigma = W @ W.T + psi
        likelihood = np.trace(linalg.solve(psi, residual.T @ residual / n)) + np.log(
            linalg.det(psi)
        )
        return (likelihood + np.log(linalg.det(sigma)) + np.trace(linalg.solve(sigma, phi))) / 2

    noises = gradient.GradientSolver().noises(roots, priors)
    filters = [
        linalg.solve(s if full else np.diag(s), a) for s, a in zip(noises, atoms, strict=True)
    ]
    centred = [Centered(view, np.zeros(view.shape[1])) for view in views]
    squares = tuple(v.T @ v / n if full else (v**2).mean(axis=0) for v in views)
    block = CodedBlock(
        CodeMoments.of(codes, centred, np.full((n, 1), 1 / n)), squares, priors, 1, n
    )
    by_atoms, by_roots = gradient.gradients(Dictionary(atoms, noises, filters), roots, block)

    for parameter, analytic in zip(atoms + roots, by_atoms + by_roots, strict=True):
        for index in zip(*np.nonzero(parameter), strict=True):
            values = []
            for change in (1e-6, -2e-6, 1e-6):
                parameter[index] += change
                values.append(negative_log_posterior())
            assert analytic[index] == pytest.approx(
                (values[0] - values[1]) / 2e-6, abs=1e-5, rel=1e-5
            )


def problem(seed, width, n_atoms):
    rng = np.random.default_rng(seed)
    atoms = rng.standard_normal((width, n_atoms)) + rng.choice([0, 2])
    return atoms / np.linalg.norm(atoms, axis=0), 2 * rng.standard_normal((6, width))


@given(
    seed=st.integers(0, 10**6),
    width=st.integers(1, 30),
    n_atoms=st.sampled_from([1, 3, 20, 70]),
    alpha=st.sampled_from([0.01, 0.3, 2.0]),
    positive=st.booleans(),
)
def test_codes_meet_the_optimality_conditions(seed, width, n_atoms, alpha, positive):
    atoms, rows = problem(seed, width, n_atoms)
    codes = Lasso(atoms.T @ atoms, alpha, positive).solve(rows @ atoms, 1e-5)
    pull, slack = (rows - codes @ atoms.T) @ atoms, 2e-5 * abs(rows @ atoms).max()
    assert_allclose(pull[codes != 0], alpha * np.sign(codes[codes != 0]), rtol=0, atol=slack)
    assert ((pull if positive else abs(pull)) <= alpha + slack).all()
    assert not positive or (codes >= 0).all()


@pytest.mark.parametrize("positive", [True, False])
def test_conjugate_gradient_codes_agree_with_scikit_learn(positive):
    atoms, rows = problem(1, 25, 12)
    codes = Lasso(atoms.T @ atoms, 0.5, positive).conjugate_gradient(rows @ atoms, 1e-8, 500)
    lasso = linear_model.Lasso(
        0.5 / 25, fit_intercept=False, positive=positive, tol=1e-13, max_iter=10**5
    )
    expected = lasso.fit(atoms, rows.T).coef_
    assert_allclose(codes, expected, atol=1e-6)
    assert ((codes == 0) == (expected == 0)).all()
