"""Series, sorted rows and the user's own permutations."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from sklearn.compose import make_column_transformer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

from skcca import CanonicalRidge, CanonicalRidgeCV
from skcca.pipeline import TwoViewPipeline
from skcca.preprocessing import GroupCenterer
from skcca.stats import cross_validated_correlations, permutation_test, significance_test, summary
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


def test_the_plain_tests_refuse_only_if_both_views_are_slow():
    X, y = slow_series(0)
    for test in (significance_test, lambda X, y: permutation_test(PLAIN, X, y, 19)):
        with pytest.raises(ValueError, match="circular"):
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


def test_unshuffled_folds_suit_sorted_rows_and_series():
    rng, dose = np.random.default_rng(0), np.repeat(np.arange(5.0), 20)[:, None]
    X, y = dose + rng.normal(size=(2, 100, 4))
    shuffled = cross_validated_correlations(PLAIN, X, y, cv=KFold(shuffle=True, random_state=0))
    assert cross_validated_correlations(PLAIN, X, y).mean == pytest.approx(shuffled.mean, abs=0.03)
    assert CanonicalRidgeCV(1).fit(X, y).best_score_ == pytest.approx(shuffled.mean[0], abs=0.03)
    unrelated = [cross_validated_correlations(PLAIN, *slow_series(seed)).mean for seed in range(10)]
    assert abs(np.mean(unrelated)) < 0.15


def test_rows_that_are_only_sorted_can_be_declared_exchangeable():
    X, y = slow_series(0)
    assert permutation_test(PLAIN, X, y, 19, 0, permute="within").p_value[0] == 0.05
    with pytest.raises(ValueError, match='permute="within"'):
        summary(PLAIN, X, y, n_permutations=19)


@pytest.mark.parametrize("groups", [None, np.arange(300) // 100])
@pytest.mark.parametrize("kind", ["random walks", "trends"])
def test_shifts_refuse_a_finding_that_rests_on_drift(kind, groups):
    rng, n_found = np.random.default_rng(0), 0
    for seed in range(30):
        noise = rng.normal(size=(2, 300, 3))
        views = noise.cumsum(axis=1) if "walks" in kind else noise + np.arange(300)[:, None] / 50
        try:
            result = permutation_test(PLAIN, *views, 19, seed, permute="circular", groups=groups)
            n_found += result.p_value[0] <= 0.05
        except ValueError as error:
            assert "drift" in str(error) or "slow" in str(error)
    assert n_found <= 3


def test_a_periodic_stimulus_is_refused_by_shifts_and_found_by_their_remedy():
    stimulus = np.sin(2 * np.pi * np.arange(600) / 20)
    X = slow_series(0, 600)[0] + 3 * np.roll(stimulus, 3)[:, None]
    y = np.c_[stimulus, np.roll(stimulus, 5)]
    with pytest.raises(ValueError, match=r"periodic.*groups"):
        permutation_test(PLAIN, X, y, 99, 0, permute="circular")
    trials = np.arange(600) // 100
    assert permutation_test(PLAIN, X, y, 99, 0, permute="circular", groups=trials).p_value < 0.05


@pytest.mark.parametrize("sites", [None, np.arange(60) // 20])
@pytest.mark.parametrize("nested", [False, True])
def test_centred_rows_move_within_the_groups_of_their_centerer(nested, sites):
    rng, subjects = np.random.default_rng(0), np.arange(60) // 2
    X, y = (np.c_[subjects, view] for view in rng.normal(size=(2, 60, 3)))
    centerer = GroupCenterer(0)
    step = make_pipeline(make_column_transformer((centerer, [0, 1, 2, 3]))) if nested else centerer
    model = TwoViewPipeline(PLAIN, x_transformer=step, y_transformer=step)
    found = permutation_test(model, X, y, 39, 0, groups=sites)
    expected = permutation_test(PLAIN, X[:, 1:], y[:, 1:], 39, 0, groups=subjects)
    assert_allclose(found.null_distribution, expected.null_distribution)
    folds = (cross_validated_correlations(model, X, y, groups=g).mean for g in (None, subjects))
    assert_allclose(*folds)


def test_lagged_copies_of_slow_series_are_refused_too():
    X, y = (sliding_window_view(v, 16, axis=0).reshape(1985, -1) for v in slow_series(0, 2000))
    with pytest.raises(ValueError, match="circular"):
        permutation_test(PLAIN, X, y, 9)


def test_a_clear_finding_in_mildly_dependent_rows_stands_and_noise_does_not():
    def p_value(seed, strength):
        noise = np.random.default_rng(seed).standard_normal((300, 9))
        series = lfilter([1], [1, -0.6], noise, axis=0)
        X, y = np.hsplit(series[:, 1:] + strength * series[:, :1], 2)
        try:
            return permutation_test(PLAIN, X, y, 39, seed).p_value[0]
        except ValueError:
            return np.nan

    assert p_value(0, 1.0) <= 0.05
    unrelated = np.array([p_value(seed, 0.0) for seed in range(20)])
    assert np.mean(unrelated <= 0.05) <= 0.1 < np.isnan(unrelated).mean()
