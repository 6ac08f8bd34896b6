"""Series, sorted rows and the user's own permutations."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from sklearn.model_selection import KFold

from skcca import CanonicalRidge
from skcca.stats import cross_validated_correlations, permutation_test, significance_test
from skcca.stats._exchangeability import PermutationScheme

from ..helpers import equation_2

PLAIN = CanonicalRidge(1, k1=0, k2=0)


def slow_series(seed, n_rows=400):
    noise = np.random.default_rng(seed).standard_normal((n_rows, 6))
    return np.hsplit(lfilter([1], [1, -0.9], noise, axis=0), 2)


def test_circular_shifts_do_not_take_slow_series_to_be_related():
    p = [
        permutation_test(PLAIN, *slow_series(seed), 19, 0, permute="circular").p_value[0]
        for seed in range(30)
    ]
    assert np.mean(np.less_equal(p, 0.05)) < 0.2
    X, y = slow_series(0)
    assert permutation_test(PLAIN, X, y + X, 99, 0, permute="circular").p_value[0] <= 0.05


def test_shifts_stay_within_groups():
    codes = np.array([0, 1, 0, 1, 0, 1, 0, 0])
    for number in range(10):
        order = PermutationScheme.of(codes, "circular", 8).order(0, number)
        for rows in (np.flatnonzero(codes == code) for code in (0, 1)):
            assert any(np.array_equal(order[rows], np.roll(rows, shift)) for shift in range(5))


def test_the_plain_tests_warn_only_if_both_views_are_slow():
    X, y = slow_series(0)
    for test in (significance_test, lambda X, y: permutation_test(PLAIN, X, y, 19)):
        with pytest.warns(UserWarning, match="circular"):
            test(X, y)
        test(X, np.random.default_rng(0).normal(size=y.shape) + 0.2 * X)


def test_given_orders_make_the_null_distribution():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2, 50, 3))
    orders = np.array([rng.permutation(50) for _ in range(7)])
    result = permutation_test(PLAIN, X, y, permutations=orders)
    expected = np.array([equation_2(X, y[order])[0][0] for order in orders])
    assert_allclose(result.null_distribution[:, 0], expected)
    assert result.p_value[0] == (1 + (expected >= equation_2(X, y)[0][0]).sum()) / 8


@pytest.mark.parametrize(
    "orders", [np.zeros((3, 20), int), np.arange(20), [np.arange(19)], [np.arange(20.0)], []]
)
def test_orders_that_are_no_permutations_are_refused(orders):
    with pytest.raises(ValueError, match="permutations"):
        permutation_test(
            PLAIN, *np.random.default_rng(0).normal(size=(2, 20, 2)), permutations=orders
        )


def test_orders_of_the_rows_that_have_a_view_are_permutations():
    rng = np.random.default_rng(0)
    scheme = PermutationScheme.given([rng.permutation(30) for _ in range(9)], 30)
    kept = rng.random(30) < 0.5
    assert (np.sort(scheme.restricted(kept).orders) == np.arange(kept.sum())).all()


def test_unshuffled_folds_of_sorted_rows_warn():
    rng, dose = np.random.default_rng(0), np.repeat(np.arange(5.0), 20)[:, None]
    X, y = dose + rng.normal(size=(2, 100, 4))
    with pytest.warns(UserWarning, match="shuffle"):
        cross_validated_correlations(PLAIN, X, y)
    shuffled = cross_validated_correlations(PLAIN, X, y, cv=KFold(shuffle=True, random_state=0))
    assert shuffled.mean[0] > 0.8


def test_lagged_copies_of_slow_series_warn_too():
    X, y = (sliding_window_view(v, 16, axis=0).reshape(1985, -1) for v in slow_series(0, 2000))
    with pytest.warns(UserWarning, match="circular"):
        permutation_test(PLAIN, X, y, 9)
