import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcca import CanonicalRidge
from skcca.datasets import make_paired_views
from skcca.stats import bootstrap, permutation_test, significance_test

from .estimators import LINEAR, each, make
from .helpers import equation_2


@pytest.fixture
def mmreg(data_file):
    table = pd.read_csv(data_file("mmreg.csv"))
    return table.iloc[:, :3], table.iloc[:, -5:]


def test_wilks_tests_reproduce_the_ucla_table(mmreg):
    result = significance_test(*mmreg)
    assert_allclose(result.correlations, [0.4640861, 0.1675092, 0.1039911], atol=1e-7)
    assert_allclose(result.wilks_lambda, [0.7543611, 0.9614300, 0.9891858], atol=1e-7)
    assert_allclose(result.f_value, [11.715733, 2.944459, 2.164612], atol=1e-6)
    assert_array_equal(result.df_num, [15, 8, 3])
    assert_allclose(result.df_den, [1634.653, 1186, 594], atol=1e-3)
    assert_allclose(result.p_value[1:], [0.002905057, 0.09109218], rtol=1e-6)
    assert "0.091092" in str(result) and "Hotelling-Lawley" in str(result)


def test_permutations_find_two_components_in_mmreg(mmreg):
    p_value = permutation_test(CanonicalRidge(k1=0, k2=0), *mmreg, random_state=0).p_value
    assert (p_value[:2] < 0.05).all() and 0.06 < p_value[2] < 0.13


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


@pytest.mark.parametrize(("n_rows", "width", "k"), [(80, 5, 0.0), (40, 60, 300.0)])
def test_a_null_second_component_is_rarely_rejected(n_rows, width, k):
    rng, p_values = np.random.default_rng(0), []
    for seed in range(60):
        X, y = rng.standard_normal((2, n_rows, width)) + rng.standard_normal((n_rows, 1))
        p_values.append(permutation_test(make("ridge", k=k), X, y, 39, seed).p_value)
    first, second = (np.array(p_values) <= 0.05).mean(axis=0)
    assert first > 0.95 and second <= 0.12


def test_the_statistic_is_proportional_to_equation_2(views):
    result = permutation_test(make("ridge", 3, k=200.0), *views, 9, 0)
    ratios = result.statistic / equation_2(*views, 200.0, 200.0)[0][:3]
    assert_allclose(ratios, ratios[0])


def test_permuting_within_groups_discounts_a_batch_effect():
    groups = np.arange(200) % 4
    X, y = np.random.default_rng(0).standard_normal((2, 200, 3)) + 2 * groups[:, None]
    assert permutation_test(make("ridge", 1), X, y, 99, 0).p_value[0] == 0.01
    assert permutation_test(make("ridge", 1), X, y, 99, 0, groups=groups).p_value[0] > 0.05


@each(LINEAR)
def test_resampling_takes_any_linear_model_in_a_pipeline(name, views):
    pipeline = make_pipeline(StandardScaler(), make(name))
    assert_array_equal(permutation_test(pipeline, *views, 19, 0).p_value, [0.05, 0.05])
    assert bootstrap(pipeline, *views, 3, 0).y_loadings.low.shape == (5, 2)
    assert not hasattr(pipeline[-1], "n_features_in_")


def test_jobs_do_not_change_the_results(views):
    one, two = (permutation_test(make("ridge"), *views, 21, 0, n_jobs=n) for n in (1, 2))
    assert_array_equal(one.null_distribution, two.null_distribution)
    one, two = (bootstrap(make("ridge"), *views, 21, 0, n_jobs=n) for n in (1, 2))
    assert_array_equal(one.x_loadings, two.x_loadings)
    assert str(one) == str(two)


def test_bootstrap_of_one_pair_of_columns_matches_fishers_interval():
    X, y = make_paired_views(500, 1, 1, correlations=(0.6,), random_state=0)
    estimate, low, high = bootstrap(make("ridge", 1, k=0), X, y, 600, 0).correlations
    fisher = np.tanh(np.arctanh(estimate) + np.array([-1.96, 1.96]) / 497**0.5)
    assert_allclose([low[0], high[0]], fisher, atol=0.015)


def test_bootstrap_aligns_components_that_swap_and_flip():
    """The two correlations are equal, so their order is a coin toss in every resample."""
    noise = np.random.default_rng(0).standard_normal((300, 4))
    noise = np.linalg.qr(noise - noise.mean(axis=0))[0]
    X, y = noise[:, :2], noise[:, :2] + noise[:, 2:] * [0.7, 0.71]
    estimate, low, _ = bootstrap(make("ridge", k=0), X, y, 99, 0).x_loadings
    assert (np.diag(estimate) > 0.99).all() and (np.diag(low) > 0.6).all()


def test_bootstrap_by_groups_is_not_fooled_by_repeated_rows(views):
    X, y = (view[:100].repeat(9, axis=0) for view in views)
    rows, groups = (
        bootstrap(make("ridge", 1), X, y, 99, 0, groups=g).correlations
        for g in (None, np.arange(900) // 9)
    )
    assert 2 < (groups.high - groups.low) / (rows.high - rows.low) < 5


@pytest.mark.parametrize("function", [permutation_test, bootstrap])
def test_bad_arguments_are_refused(function, views):
    with pytest.raises(TypeError, match="linear CCA"):
        function(PCA(), *views)
    with pytest.raises(ValueError, match="half_life"):
        function(make("ridge", half_life=10), *views)
    with pytest.raises(ValueError, match="groups has 2 rows"):
        function(make("ridge"), *views, groups=[0, 1])
    with pytest.raises(ValueError, match=r"n_(permutations|resamples)"):
        function(make("ridge"), *views, 0)
