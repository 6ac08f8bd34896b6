import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats

from skcca.stats import significance_test


def test_wilks_tests_reproduce_the_ucla_table(mmreg):
    result = significance_test(*mmreg)
    assert_allclose(result.correlations, [0.4640861, 0.1675092, 0.1039911], atol=1e-7)
    assert_allclose(result.wilks_lambda, [0.7543611, 0.9614300, 0.9891858], atol=1e-7)
    assert_allclose(result.f_value, [11.715733, 2.944459, 2.164612], atol=1e-6)
    assert_array_equal(result.df_num, [15, 8, 3])
    assert_allclose(result.df_den, [1634.653, 1186, 594], atol=1e-3)
    assert_allclose(result.p_value[1:], [0.002905057, 0.09109218], rtol=1e-6)
    assert "0.091092" in str(result) and "Hotelling-Lawley" in str(result)


def test_with_one_column_every_test_is_one_way_anova():
    rng = np.random.default_rng(0)
    groups = np.arange(60) % 4
    x = rng.standard_normal(60) + 0.3 * groups
    result, anova = significance_test(x[:, None], groups), stats.f_oneway(*x.reshape(15, 4).T)
    assert_allclose([result.f_value[0], result.p_value[0]], anova)
    for test in (result.pillai, result.hotelling_lawley, result.roy):
        assert_allclose([test.f_value, test.p_value], anova)


def test_overall_statistics_are_the_manova_traces(views):
    X, y = (view - view.mean(axis=0) for view in views)
    fitted = X @ linalg.lstsq(X, y)[0]
    H, E = fitted.T @ fitted, (y - fitted).T @ (y - fitted)
    result = significance_test(np.column_stack([X, X[:, 0]]), y)
    assert result.pillai.statistic == pytest.approx(np.trace(linalg.solve(H + E, H)))
    assert result.hotelling_lawley.statistic == pytest.approx(np.trace(linalg.solve(E, H)))
    assert result.roy.statistic == pytest.approx(linalg.eigvalsh(H, E)[-1])
    assert result.wilks_lambda[0] == pytest.approx(linalg.det(E) / linalg.det(H + E))
    assert result.df_num[0] == 30


def test_invalid_data_points_to_the_permutation_test(views):
    X, y = views
    for pair in ((X[:12], y[:12]), (X, np.column_stack([y, X[:, 0]]))):
        with pytest.raises(ValueError, match="permutation_test"):
            significance_test(*pair)


def test_partial_tests_of_mmreg_given_sex(mmreg):
    X, y = mmreg
    result = significance_test(X.assign(Sex=y["Sex"]), y.drop(columns="Sex"), confounds="Sex")
    frame = result.to_frame()
    assert_allclose(frame["correlations"], [0.4407935, 0.1293722, 0.0068417], atol=1e-7)
    assert_allclose(frame["wilks_lambda"], [0.7921789, 0.9832168, 0.9999532], atol=1e-7)
    assert_allclose(frame["f_value"], [12.016517, 1.679914, 0.013903], atol=1e-6)
    assert_allclose(frame[["df_num", "df_den"]], [[12, 1566.576], [6, 1186], [2, 594]], atol=1e-3)


def test_with_one_target_the_partial_test_compares_nested_regressions():
    X, y = np.hsplit(np.random.default_rng(0).standard_normal((30, 8)), [7])
    small, large = (linalg.lstsq(np.c_[np.ones(30), own], y[:, 0])[1] for own in (X[:, :4], X))
    result = significance_test(np.c_[X, X[:, 0] - X[:, 1]], y, confounds=[0, 1, 2, 3, 7])
    assert result.df_den[0] == 22
    assert result.f_value[0] == pytest.approx((small - large) / 3 / (large / 22))


def test_a_finding_that_rests_on_one_outlying_row_is_warned_of():
    X, y = np.random.default_rng(0).standard_normal((2, 100, 4))
    X[0], y[0] = 30 * X[0], 30 * y[0]
    with pytest.warns(UserWarning, match="component 1 may be too small.*permutation_test"):
        assert significance_test(X, y).p_value[0] < 1e-6


def test_heavy_tails_do_not_cast_doubt_on_a_clear_finding():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((2, 30_000, 2)) * rng.lognormal(0, 0.3, (30_000, 1))
    with warnings.catch_warnings(action="error"):
        assert significance_test(X, X + y).p_value[1] < 1e-6
