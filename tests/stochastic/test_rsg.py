"""Each part of RSG+ does its job, judged by plain formulas.

The estimator hides much of this: it starts from a PCA, and reading it solves CCA again within
the span of the weights. So most tests start the factors by hand and look at them directly.
"""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse

from skcca import StochasticRiemannianCCA
from skcca._core.centered import Centered
from skcca._core.rows import Rows
from skcca._core.running_stats import RunningStats
from skcca._stochastic import rsg
from skcca._stochastic.solver import StochasticSettings, observe
from skcca.datasets import load_split_digits
from skcca.manifolds import Grassmann, SpecialOrthogonal, Stiefel

from ..helpers import column_correlations, equation_2, largest_angle, unsettled_is_expected


def batches(X, y, size=100, ridge=0.0, scale=False):
    """Cut the views into blocks, each centred on its own mean."""
    settings = StochasticSettings(1, (ridge, ridge), (scale, scale), None, 1.0, size, False, 0)
    rows = Rows((X, y), np.ones(X.shape[0]))
    return [
        observe(RunningStats(), (rows[i : i + size],), settings) for i in range(0, len(rows), size)
    ]


def trained(factors, blocks, step_size=1.0):
    """Return the factors after each block."""
    path = []
    for batch in blocks:
        factors = rsg.advance(factors, batch, step_size)[0]
        path.append(factors)
    return path


def gaussian_views(n_rows, spreads, correlations):
    """Return views whose columns are independent, but for column j of X with column j of y."""
    X, noise = np.random.default_rng(0).standard_normal((2, n_rows, len(spreads)))
    y = X * correlations + noise * np.sqrt(1 - np.square(correlations))
    return X * spreads, y * spreads


def factors_at(frame, view, rotation=None):
    rotation = np.eye(frame.shape[1]) if rotation is None else rotation
    return rsg.RsgFactors(frame, np.atleast_2d(np.cov((view @ frame).T)), rotation)


def random_factors(views, k):
    return tuple(
        factors_at(Stiefel(view.shape[1], k).random_point(seed), view)
        for seed, view in enumerate(views)
    )


def weights(factors):
    return factors.frame @ factors.whitening @ factors.rotation


def objective(factors, X, y):
    """Return the trace of the scores' cross-covariance, with no pairing of its own."""
    u, v = map(weights, factors)
    return np.sum((X - X.mean(axis=0)) @ u * (y @ v)) / len(X)


def logarithm(frame, rows):
    """Return the Grassmann logarithm, from Table 1's inverse retraction."""
    tangent = Grassmann(*frame.shape).inverse_retract(frame, rows.T)
    left, tangents, right = np.linalg.svd(tangent, full_matrices=False)
    return left * np.arctan(tangents) @ right


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    X, partner = rng.standard_normal((30, 6)), rng.standard_normal((30, 3))
    unit, S = rng.uniform(0.5, 2, (6, 1)), np.triu(rng.standard_normal((3, 3)))
    frames, rotations = Stiefel(6, 3), SpecialOrthogonal(3)
    frame, Q = frames.random_point(1), rotations.random_point(2)

    def value(frame, Q):
        return np.trace((X @ (unit * frame) @ S @ Q).T @ partner)

    gradient = rsg.frame_gradient(frame, Centered(X, np.zeros(6)), unit, S @ Q, partner)
    turn = rsg.rotation_gradient(X @ (unit * frame) @ S, partner)
    assert_allclose(frame.T @ gradient, -gradient.T @ frame, atol=1e-12)
    for _ in range(3):
        step = 1e-6 * frames.project(frame, rng.standard_normal((6, 3)))
        ahead, behind = (value(frames.retract(frame, s), Q) for s in (step, -step))
        assert ahead - behind == pytest.approx(2 * np.vdot(gradient, step), rel=1e-6)
        step = 1e-6 * rotations.project(Q, rng.standard_normal((3, 3)))
        ahead, behind = (value(frame, rotations.retract(Q, s)) for s in (step, -step))
        assert ahead - behind == pytest.approx(2 * np.vdot(turn, step), rel=1e-6)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("k", [1, 3])
def test_grassmann_average_is_the_weighted_mean_logarithm(storage, k):
    rng, frame = np.random.default_rng(0), Stiefel(7, k).random_point(0)
    data = rng.standard_normal((14, 7)) * (rng.random((14, 7)) < 0.6)
    offset, unit, shares = rng.standard_normal(7), rng.uniform(0.5, 2, (7, 1)), rng.random((14, 1))
    rows = (data - offset) * unit.T
    groups = [slice(i, i + k) for i in range(0, 14 - k + 1, k)]
    expected = sum(shares[g].sum() * logarithm(frame, rows[g]) for g in groups)
    centered = Centered(storage(data), offset)
    found = rsg.grassmann_average(frame, centered, unit, rows @ frame, shares)
    assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("rows", "angle"),
    [
        ([[1, 0, 1, 0], [2, 0, 2, 0]], np.pi / 4),
        ([[1e-6, 0, 1, 0], [0, 1, 0, 0]], np.pi / 2),
        ([[0, 0, 1, 0], [0, 0, 0, 1]], 0),
        ([[0, 0, 0, 0], [0, 0, 0, 0]], 0),
        ([[1, 0, 1, 0]], 0),
    ],
    ids=["one direction", "almost orthogonal", "orthogonal", "zero", "too few rows"],
)
def test_a_degenerate_group_pulls_by_its_angle_or_not_at_all(rows, angle):
    rows, frame, expected = np.array(rows, float), np.eye(4, 2), np.zeros((4, 2))
    expected[2, 0], shares = angle, np.full((len(rows), 1), 0.5)
    centered = Centered(rows, np.zeros(4))
    found = rsg.grassmann_average(frame, centered, np.ones((4, 1)), rows @ frame, shares)
    assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("k", [1, 3])
def test_cca_gradient_finds_the_correlated_columns_from_a_random_start(k):
    """The correlated columns have the least variance, so the PCA term pulls the other way."""
    correlations = np.r_[[0.9, 0.8, 0.7][:k], np.zeros(12 - k)]
    X, y = gaussian_views(10_000, np.linspace(1, 1.3, 12), correlations)
    first, best = random_factors((X, y), k), equation_2(X, y)[0][:k].sum()
    assert objective(first, X, y) < 0.3 * best
    path = trained(first, batches(X, y))
    assert np.mean([objective(factors, X, y) for factors in path[-20:]]) > 0.9 * best
    assert all(largest_angle(own.frame, np.eye(12, k)) < 0.35 for own in path[-1])


def test_pca_term_finds_the_principal_subspace_from_a_random_start():
    """Within each block the views are exactly uncorrelated, so there is no CCA gradient."""
    X, y = gaussian_views(30_000, np.r_[3, 3, 3, np.ones(17)], 0.0)
    for x_block, y_block in zip(np.split(X, 300), np.split(y, 300), strict=True):
        basis = linalg.orth(np.column_stack([np.ones(100), x_block]))
        y_block -= basis @ (basis.T @ y_block)
    first = random_factors((X, y), 3)
    for view, before, after in zip((X, y), first, trained(first, batches(X, y))[-1], strict=True):
        principal = np.linalg.eigh(np.cov(view.T))[1][:, -3:]
        assert largest_angle(before.frame, principal) > 1.2
        assert largest_angle(after.frame, principal) < 0.1


def test_rotation_gradient_pairs_the_columns_of_fixed_frames(monkeypatch):
    monkeypatch.setattr(rsg, "_FRAME_STEP", 0.0)
    X, y = gaussian_views(20_000, [3, 2, 1], np.array([0.9, 0.7, 0.5]))
    twisted = linalg.expm([[0, 1.5, -1], [-1.5, 0, 0.5], [1, -0.5, 0]])
    first = factors_at(np.eye(3), X, twisted), factors_at(np.eye(3), y)
    best = equation_2(X, y)[0].sum()
    assert objective(first, X, y) < 0.3 * best
    last = trained(first, batches(X, y))[-1]
    exactly_white = [replace(a, rotation=b.rotation) for a, b in zip(first, last, strict=True)]
    assert objective(exactly_white, X, y) == pytest.approx(best, rel=0.002)


@pytest.mark.parametrize(("k", "step_size"), [(1, 1.0), (3, 1.0), (3, 100.0)])
def test_every_iterate_stays_on_its_manifold(k, step_size):
    blocks = batches(*load_split_digits())
    first = rsg.first_factors(blocks[0], k, 0)
    path = [first, *trained(first, 3 * blocks, step_size=step_size)]
    assert largest_angle(first[0].frame, path[-1][0].frame) > 0.1
    for own in (own for factors in path for own in factors):
        assert_allclose(own.frame.T @ own.frame, np.eye(k), atol=1e-12)
        assert_allclose(own.rotation.T @ own.rotation, np.eye(k), atol=1e-12)
        assert np.linalg.det(own.rotation) == pytest.approx(1)
        assert_allclose(np.tril(own.whitening, -1), 0, atol=1e-12)
        assert np.all(np.diag(own.whitening) > 0)


@pytest.mark.parametrize(("ridge", "scale"), [(0.0, False), (0.0, True), (500.0, False)])
def test_whitening_constraint_holds_on_the_whole_data(ridge, scale):
    """The views' principal axes differ, which keeps the frames turning within their spans."""
    X, y = gaussian_views(15_000, np.ones(6), np.array([0.9, 0.8, 0.7, 0, 0, 0]))
    X, y = X * [6, 3, 1.5, 1, 1, 1], y * [1.5, 6, 3, 1, 1, 1]
    blocks = batches(X, y, ridge=ridge, scale=scale)
    first = tuple(replace(own, gram=np.eye(3)) for own in random_factors((X, y), 3))
    path = trained(first, blocks)
    for side, view in enumerate((X, y)):
        covariance = np.corrcoef(view.T) if scale else np.cov(view.T)
        # The ridge is added to the scatter of 100 rows, and the sum keeps the view's trace.
        regularised = covariance + ridge / 100 * np.eye(6)
        regularised *= np.trace(covariance) / np.trace(regularised)
        found = [weights(own[side]).T @ regularised @ weights(own[side]) for own in path[-50:]]
        errors = abs(np.linalg.eigvalsh(found) - 1).max(axis=1)
        assert errors.mean() < 0.09


def test_start_is_the_first_blocks_pca_paired_by_cca():
    for sign in (1, -1):  # one of these needs a reflection
        X, y = gaussian_views(100, [6, 5, 4, 1, 1], np.array([0.9, 0.5, 0.7, 0.9, 0]))
        y = y * sign
        first = rsg.first_factors(batches(X, y)[0], 3, 0)
        for own, view in zip(first, (X, y), strict=True):
            assert largest_angle(own.frame, np.linalg.eigh(np.cov(view.T))[1][:, -3:]) < 1e-6
            assert_allclose(np.cov((view @ weights(own)).T, ddof=0), np.eye(3), atol=1e-8)
        best = equation_2(X @ first[0].frame, y @ first[1].frame)[0].sum()
        assert objective(first, X, y) == pytest.approx(best)


@unsettled_is_expected
def test_estimator_leaves_principal_subspaces_that_hold_no_correlation():
    X, y = gaussian_views(20_000, [1.5, 1.5, 1, 1, 1, 1], np.array([0, 0, 0.9, 0.7, 0, 0]))
    model = StochasticRiemannianCCA(2, solver="rsg+", random_state=0)
    assert model.partial_fit(X[:100], y[:100]).score(X, y) < 0.2
    model.partial_fit(X[100:], y[100:])
    assert_allclose(column_correlations(*model.transform(X, y)), equation_2(X, y)[0][:2], atol=0.02)


@unsettled_is_expected
def test_estimator_falls_back_on_the_principal_axis_without_any_correlation():
    X, y = gaussian_views(30_000, np.r_[4, np.ones(19)], 0.0)
    X[:100], y[:100] = X[:100, ::-1].copy(), y[:100, ::-1].copy()  # misleads the start
    model = StochasticRiemannianCCA(1, k1=0, k2=0, solver="rsg+", random_state=0).partial_fit(X, y)
    assert largest_angle(model.x_weights_, np.eye(20, 1)) < 0.6


def test_estimator_prefers_covariance_to_correlation():
    """The frame's gradient holds S fixed, so it leads to the subspaces of PLS."""
    X, y = gaussian_views(10_000, [3, 2, 1, 1], np.array([0, 0.6, 0.9, 0]))
    model = StochasticRiemannianCCA(1, k1=0, k2=0, solver="rsg+", random_state=0).partial_fit(X, y)
    assert largest_angle(model.x_weights_, np.linalg.svd(X.T @ y)[0][:, :1]) < 0.15
    assert model.score(X, y) == pytest.approx(0.6, abs=0.03)
