"""The preconditioned solver's parts, each against a plain formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse

from skcca._core.centered import Centered
from skcca._core.linalg import inverse_cholesky
from skcca._stochastic import step as sketch
from skcca._stochastic.metric import FullMetric, LowRankMetric, ViewBlock
from skcca._stochastic.step import SketchView

from ..helpers import largest_angle
from .populations import Population


def block_of(rows, share=1.0, n_rows=0, penalty=0.0):
    n, width = rows.shape
    centred, variance = Centered(rows, np.zeros(width)), np.mean(rows**2, axis=0)
    lengths = rows**2 @ (1 / variance) / width
    return ViewBlock(
        centred, np.full(n, 1 / n), share, n_rows, variance, np.full(width, penalty), lengths
    )


def full(covariance):
    return FullMetric(covariance, 0 * covariance, 1.0).renewed(np.ones(len(covariance)), 0.0)


def pairs_of(xx, xy, yy):
    x_white, y_white = (linalg.inv(linalg.sqrtm(own)) for own in (xx, yy))
    left, values, right = np.linalg.svd(x_white @ xy @ y_white)
    return (x_white @ left, y_white @ right.T), values


@pytest.mark.parametrize("penalty", [0.0, 2.0])
def test_a_step_is_exact_cca_of_the_mixture_once_its_span_is_everything(penalty):
    population, rate, m = Population(8, 10), 0.3, 4
    old, new = population.sample(200), population.sample(50)
    past, ridge = [view.T @ view / 200 for view in old], penalty * np.eye(8)
    weights, values = pairs_of(past[0] + ridge, old[0].T @ old[1] / 200, past[1] + ridge)
    views = [
        SketchView(np.arange(8), w[:, :m], own @ w[:, :m], np.full(8, penalty), full(own))
        for w, own in zip(weights, past, strict=True)
    ]
    blocks = [block_of(view, penalty=penalty) for view in new]
    moved, found = sketch.implicit_step(
        views, values[:m], [v.metric for v in views], blocks, (None, None), rate, None
    )

    remembered = views[0].image() * values[:m] @ views[1].image().T
    xx, yy = ((1 - rate) * own + rate * v.T @ v / 50 for own, v in zip(past, new, strict=True))
    xy = (1 - rate) * remembered + rate * new[0].T @ new[1] / 50
    expected_weights, expected = pairs_of(xx + ridge, xy, yy + ridge)
    assert_allclose(found, expected[:m])
    for view, own, w in zip(moved, (xx, yy), expected_weights, strict=True):
        assert largest_angle(view.weights, w[:, :m]) < 1e-7
        assert_allclose(view.covariance, own @ view.weights, atol=1e-9)
        assert_allclose(view.weights.T @ view.image(), np.eye(m), atol=1e-9)


def test_a_sampled_metric_is_unbiased_and_misses_no_rare_cell():
    rows = Population(150).sample(3000)[0]
    rows[:, 0] = np.arange(3000) == 7
    block, rng = block_of(rows, n_rows=10**6), np.random.default_rng(0)
    draws = np.array([full(np.zeros((150, 150))).updated(block, rng).covariance for _ in range(20)])
    exact = rows.T @ rows / 3000
    assert_allclose(draws[:, 0, 0], exact[0, 0])
    assert abs(draws.mean(axis=0) - exact).max() < 0.06 < abs(draws[0] - exact).max()


def test_a_full_metric_inverts_within_the_rank():
    rows = Population(5).sample(100)[0] @ np.random.default_rng(0).standard_normal((5, 9))
    rows /= rows.std(axis=0)
    covariance = np.cov(rows.T, bias=True)
    gradient = covariance[:, :2] + 1e-13
    found = full(covariance).inverse(np.ones(9), np.zeros(9))(gradient)
    assert_allclose(found, np.linalg.pinv(covariance, 1e-9) @ gradient, atol=1e-4)


def test_a_low_rank_metric_finds_the_factors_and_inverts_itself():
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((3, 200))
    rows = rng.standard_normal((2000, 3)) @ factors + 0.1 * rng.standard_normal((2000, 200))
    block = block_of(rows, penalty=0.5)
    metric = LowRankMetric(np.zeros((200, 3))).updated(block, rng).updated(block, rng)
    matrix = metric.times(np.eye(200), block.variance)
    assert_allclose(matrix, rows.T @ rows / 2000, atol=0.02)
    solve = metric.inverse(block.variance, block.penalty)
    assert_allclose(solve(matrix + 0.5 * np.eye(200)), np.eye(200), atol=1e-8)


def test_inverse_cholesky_of_a_matrix_that_is_halved_twice():
    matrix = np.cov(np.random.default_rng(0).standard_normal((201, 500)))
    assert_allclose(inverse_cholesky(matrix), np.linalg.inv(np.linalg.cholesky(matrix)), atol=1e-10)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_squared_lengths_of_centred_rows(store):
    rng = np.random.default_rng(0)
    rows, offset, diagonals = (
        rng.poisson(0.3, (300, 400)) * 1.0,
        rng.random(400),
        rng.random((2, 400)),
    )
    found = Centered(store(rows), offset).squared_lengths(diagonals)
    assert_allclose(found, diagonals @ np.square(rows - offset).T)
