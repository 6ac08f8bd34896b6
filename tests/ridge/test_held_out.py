"""The estimate of held-out correlations, against real leave-one-out fits and a formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skcca import CanonicalRidge
from skcca._base.held_out import RowCount, held_out_correlations
from skcca._core.scatter import with_marginals
from skcca._ridge import tuning

from ..helpers import column_correlations


def two_signals(n_rows, widths, seed=0):
    rng = np.random.default_rng(seed)
    signals = rng.standard_normal((n_rows, 2)) * [3.0, 1.8]
    return [
        signals @ rng.standard_normal((2, d)) / d**0.35
        + rng.standard_normal((n_rows, d)) * np.geomspace(1.5, 0.7, d)
        for d in widths
    ]


def scatter_of(X, y, weights=None):
    return CanonicalRidge().partial_fit(X, y, sample_weight=weights)._learned.state.scatter()


def estimate(X, y, k):
    found = tuning.RidgePath.of(scatter_of(X, y), (k, k))
    return found.correlations(0, 1, np.full((1, 2), k), 2)[0]


def leading_pairs(X, y, k):
    roots = []
    for view in (X, y):
        values, axes = np.linalg.eigh(view.T @ view)
        roots.append(axes / np.sqrt(values + k))
    left, _, right = np.linalg.svd(roots[0].T @ X.T @ y @ roots[1])
    return roots[0] @ left[:, :2], roots[1] @ right[:2].T


def leave_one_out(X, y, k):
    whole, scores = leading_pairs(X - X.mean(axis=0), y - y.mean(axis=0), k)[0], []
    for row in range(len(X)):
        x_rest, y_rest = (np.delete(view, row, axis=0) for view in (X, y))
        x_mean, y_mean = x_rest.mean(axis=0), y_rest.mean(axis=0)
        u, v = leading_pairs(x_rest - x_mean, y_rest - y_mean, k)
        signs = np.sign(np.diag((X @ u).T @ (X - X.mean(axis=0)) @ whole))
        scores.append([signs * ((X[row] - x_mean) @ u), signs * ((y[row] - y_mean) @ v)])
    return column_correlations(*np.swapaxes(scores, 0, 1))


@pytest.mark.parametrize(
    ("n_rows", "widths", "k"),
    [(150, (20, 15), 1e-9), (150, (20, 15), 300.0), (60, (80, 10), 200.0), (50, (70, 60), 1e3)],
)
def test_it_is_near_the_correlation_of_real_leave_one_out_fits(n_rows, widths, k):
    X, y = two_signals(n_rows, widths)
    expected = leave_one_out(X, y, k)
    found = estimate(X, y, k)
    assert_allclose(found, expected, atol=0.035)
    training = CanonicalRidge(2, k1=k, k2=k).fit(X, y).canonical_correlations_
    assert abs(found - expected).sum() < abs(training - expected).sum() / 2


@pytest.mark.parametrize("true", [0.6, 0.8, 0.99])
def test_without_a_ridge_it_is_the_formula_of_bao_hu_pan_and_zhou(true):
    c, d, r = 0.2, 0.1, true**2
    seen = (r * (1 - c) + c) * (r * (1 - d) + d) / r
    p, q = c / (1 - c), d / (1 - d)
    spread = (1 - p + p * (1 - q) / r) * (1 - q + q * (1 - p) / r)
    hats, ones = (np.ones(200), np.ones(100)), np.ones(1)
    found = held_out_correlations(hats, seen**0.5 * ones, (ones, ones), RowCount(1000, 1000))
    assert_allclose(found, true * (1 - p * q / r**2) / np.sqrt(spread))


def test_it_is_zero_up_to_wachters_edge_and_for_forced_pairs():
    edge, ones = np.sqrt(0.2 * 0.9) + np.sqrt(0.1 * 0.8), np.ones(3)
    hats, singular = (np.ones(200), np.ones(100)), edge + np.array([-0.3, -1e-4, 1e-3])
    found = held_out_correlations(hats, singular, (ones, ones), RowCount(1000, 1000))
    assert not found[:2].any() and 0 < found[2] < 0.1
    assert not held_out_correlations(hats, ones, (ones, ones), RowCount(250, 250)).any()


@pytest.mark.parametrize("widths", [(90, 70), (70, 3)])
def test_block_krylov_and_the_tridiagonal_form_give_the_exact_estimates(widths, monkeypatch):
    scatter = with_marginals(scatter_of(*two_signals(400, widths)), scales=("range", "range"))
    ridges, auto = np.geomspace(1e-4, 30, 12).reshape(6, 2), ("auto", "auto")
    by_krylov = tuning.RidgePath.of(scatter, auto).correlations(0, 1, ridges, 2)
    monkeypatch.setattr(tuning, "_LARGE", 10)
    tridiagonal = tuning.RidgePath.for_search(scatter, auto)
    assert isinstance(tridiagonal.spectra[0], tuning.Tridiagonal)
    monkeypatch.setattr(tuning, "_DEPTH", 100)
    exact = tuning.RidgePath.of(scatter, auto).correlations(0, 1, ridges, 2)
    assert_allclose(by_krylov, exact, atol=2e-3)
    assert_allclose(tridiagonal.correlations(0, 1, ridges, 2), exact, atol=1e-8)


def test_rows_are_counted_by_their_weights_and_without_their_copies():
    (X, y), counts = two_signals(20, (60, 5)), np.arange(20) % 2 + 1
    kish = counts.sum() ** 2 / np.square(counts).sum() - 1
    repeated = (view.repeat(counts, axis=0) for view in (X, y))
    for scatter in (scatter_of(*repeated), scatter_of(X, y, counts), scatter_of(X, y, counts / 7)):
        assert RowCount.of(scatter) == pytest.approx((kish, 19))
    assert RowCount.of(scatter_of(X[:, :4], y, counts)) == (29, 29)
    assert RowCount.of(scatter_of(X[:, :4], y, counts * 100.3)) == pytest.approx((kish, 19))
