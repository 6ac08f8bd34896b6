"""The mathematics of sparse covariance coding, against plain formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg
from sklearn import linear_model

from skcca._core.centered import Centered
from skcca._core.rows import Rows
from skcca._sparse_coder import noise as covariance
from skcca._sparse_coder import solvers
from skcca._sparse_coder.dictionary import CodedBlock, CodedRows, CodeMoments, Dictionary
from skcca._sparse_coder.lasso import Lasso
from skcca._sparse_coder.linear import LinearMoments
from skcca._sparse_coder.noise import divide, mean_square
from skcca._sparse_coder.solvers import label_contrast
from skcca._sparse_coder.state import ReplayBuffer


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("full", [True, False])
def test_the_papers_gradients_agree_with_finite_differences(full, centred):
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
        residual = np.hstack(views) - (codes - centred * codes.mean(axis=0)) @ W.T
        sigma = W @ W.T + psi
        likelihood = np.trace(linalg.solve(psi, residual.T @ residual / n)) + np.log(
            linalg.det(psi)
        )
        return (likelihood + np.log(linalg.det(sigma)) + np.trace(linalg.solve(sigma, phi))) / 2

    noises = solvers.GradientSolver().noises(roots, priors)
    filters = [
        linalg.solve(s if full else np.diag(s), a) for s, a in zip(noises, atoms, strict=True)
    ]
    rows = [Centered(view, np.zeros(view.shape[1])) for view in views]
    squares = tuple(v.T @ v / n if full else (v**2).mean(axis=0) for v in views)
    block = CodedBlock(
        CodeMoments.of(codes, rows, np.full((n, 1), 1 / n), centred), squares, priors, 1, n
    )
    by_atoms, by_roots = solvers.gradients(Dictionary(atoms, noises, filters), roots, block)

    for parameter, analytic in zip(atoms + roots, by_atoms + by_roots, strict=True):
        for index in zip(*np.nonzero(parameter), strict=True):
            values = []
            for change in (1e-6, -2e-6, 1e-6):
                parameter[index] += change
                values.append(negative_log_posterior())
            assert analytic[index] == pytest.approx(
                (values[0] - values[1]) / 2e-6, abs=1e-5, rel=1e-5
            )


def test_the_contrast_is_the_gradient_of_the_gap_between_guessed_and_true_misfit():
    rng, n = np.random.default_rng(0), 200
    labels = rng.integers(3, size=n)
    views = [rng.standard_normal((n, 4)) + np.eye(3, 4)[labels], np.eye(3)[labels]]
    y_mean = views[1].mean(axis=0)
    views = tuple(Centered(view, view.mean(axis=0)) for view in views)
    atoms = [rng.standard_normal((4, 5)), rng.standard_normal((3, 5))]
    dictionary, made = Dictionary.normalised(atoms, [np.ones(4), np.ones(3) / 9])[0], []

    def code(problem, targets):
        made.append(problem.solve(targets, 1e-10))
        return made[-1]

    lasso, x_targets = Lasso(dictionary.gram(), 0.3, True), views[0].dot(dictionary.filters[0])
    true = code(lasso, dictionary.targets(views))
    rows = CodedRows(views, np.full((n, 1), 1 / n), dictionary, lasso, x_targets, true, False)
    pull = label_contrast(rows, rows.moments(true), y_mean, 0.3, code, rng)

    def gap(W):
        x = views[0].data - views[0].offset
        return (np.sum((x - made[-1] @ W.T) ** 2) - np.sum((x - true @ W.T) ** 2)) / (2 * n)

    W, move = dictionary.atoms[0], 1e-4 * rng.standard_normal((4, 5))
    assert np.sum(pull * move) == pytest.approx((gap(W + move) - gap(W - move)) / 2)
    assert 0.1 < np.mean(np.isclose(true, made[-1]).all(axis=1)) < 0.9  # right guesses cancel


@pytest.mark.parametrize(
    "form", ["full", "diagonal", np.tri(4, 2)], ids=["full", "diagonal", "sketch"]
)
def test_class_moments_of_sorted_blocks_add_up_to_those_of_all_the_rows(form):
    rng = np.random.default_rng(0)
    y, weights = np.eye(3)[np.arange(90) // 30], rng.uniform(0.5, 2, 90)
    X, parts = rng.standard_normal((90, 4)) + 3 * y @ np.eye(3, 4), []
    for rows in np.split(np.arange(90), [20, 70]):
        centres, own = [rng.standard_normal(4), rng.random(3)], weights[rows]
        views = Centered(X[rows], centres[0]), Centered(y[rows], centres[1])
        parts.append(
            LinearMoments.of(views, centres, own, mean_square(views[0], own / own.sum(), form))
        )
    found, joint = parts[0] + parts[1] + parts[2], np.cov(X.T, y.T, aweights=weights, ddof=0)
    assert_allclose(covariance.diagonal(found.covariance), np.diag(joint)[:4])
    if not isinstance(form, str):
        assert_allclose(found.covariance.image, joint[:4, :4] @ form)
    elif form == "full":
        assert_allclose(found.covariance, joint[:4, :4])
    assert_allclose(found.cross, joint[:4, 4:])


def test_the_sample_of_each_class_stands_for_its_weighted_rows():
    rng, sample = np.random.default_rng(0), None
    values, labels = rng.random(30_000), np.repeat([0, 1, 2], [20_000, 9990, 10])
    rows = Rows((values[:, None], np.eye(3)[labels]), values**2)
    for part in np.split(np.arange(30_000), 30):
        sample = ReplayBuffer.after(sample, rows[part], labels[part], rng)
    assert np.bincount(sample.labels).tolist() == [341, 341, 10]
    kept = sample.standing_for(np.ones(3))
    means = np.bincount(sample.labels, kept.weights * kept.views[0][:, 0])
    assert_allclose(
        means, np.bincount(labels, values**3) / np.bincount(labels, values**2), atol=0.03
    )


@pytest.mark.parametrize("size", [5, 200])
def test_dividing_by_a_covariance_ignores_its_units(size):
    rng = np.random.default_rng(0)
    units, right = np.geomspace(1e-8, 1e8, size)[:, None], rng.standard_normal((size, 3))
    covariance = np.cov(rng.standard_normal((size, 2 * size)))
    found = divide(units * covariance * units.T, units * right)
    assert_allclose(units * found, linalg.solve(covariance, right))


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


def test_the_contrast_moves_the_atoms_of_x_as_the_manual_says():
    rng = np.random.default_rng(0)
    views, codes = rng.standard_normal((2, 50, 4)), rng.laplace(size=(50, 3))
    rows = [Centered(view, np.zeros(4)) for view in views]
    moments = CodeMoments.of(codes, rows, np.full((50, 1), 1 / 50))
    block = CodedBlock(moments, tuple(np.square(views).mean(axis=1)), (np.ones(4),) * 2, 1, 1e12)
    dictionary = Dictionary.normalised(rng.standard_normal((2, 4, 3)), np.ones((2, 4)))[0]
    contrast, A = rng.standard_normal((4, 3)), np.cov(codes.T, ddof=0)
    plain, moved = (solvers.least_squares(dictionary, None, block, c)[0] for c in (0.0, contrast))
    assert_allclose(plain[0], linear_model.LinearRegression().fit(codes, views[0]).coef_, 1e-6)
    expected = 3 * contrast @ linalg.inv(A + np.diag(A).mean() * np.eye(3))
    assert_allclose(moved[0] - plain[0], expected, 1e-6)
    assert_allclose(moved[1], plain[1])


def test_low_rank_noise_has_the_arithmetic_of_its_matrix():
    rng = np.random.default_rng(0)
    noise = covariance.LowRankNoise(rng.uniform(0.5, 2, 9), rng.standard_normal((9, 3)))
    matrix, rows, floor = covariance.as_array(noise), rng.standard_normal((20, 9)), rng.random(9)
    assert_allclose(matrix, np.diag(noise.unique) + noise.factor @ noise.factor.T)
    assert_allclose(covariance.times(noise, rows.T), matrix @ rows.T)
    assert_allclose(covariance.divide(noise, rows.T), linalg.solve(matrix, rows.T))
    assert covariance.log_det(noise) == pytest.approx(np.linalg.slogdet(matrix)[1])
    square = mean_square(Centered(rows, np.zeros(9)), np.ones(20), covariance.form_for_trace(noise))
    expected = np.trace(linalg.solve(matrix, rows.T @ rows + np.diag(floor)))
    assert covariance.relative_trace(noise, square, floor) == pytest.approx(expected)


def test_a_sketch_recovers_a_covariance_of_its_rank():
    rng = np.random.default_rng(0)
    rows, basis = rng.standard_normal((3, 9)), rng.standard_normal((9, 5))
    sketch, floor = mean_square(Centered(rows, np.zeros(9)), np.ones(3), basis), np.full(9, 1e-8)
    assert_allclose(covariance.as_array(sketch.nystrom(floor)), rows.T @ rows, atol=1e-5)
    squares = covariance.squared_norm(sketch, floor, np.ones(9))
    assert squares == pytest.approx(np.sum((rows.T @ rows) ** 2), rel=1e-5)
