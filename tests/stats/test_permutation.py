import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectFdr, SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcca import CanonicalRidge
from skcca.stats import permutation_test
from skcca.stats._exchangeability import Nuisance, PermutationScheme
from skcca.stats._refitting import Refitter
from skcca.stats._stepwise import DenseStatistic

from ..estimators import make
from ..helpers import chance_is_expected, equation_2, quiet_signal


def rejected(model, draw, runs=40, count=19, **arguments):
    """Return each component's share of runs at the 5% level."""
    studies = (draw(np.random.default_rng(seed)) for seed in range(runs))
    tests = (permutation_test(model, *study, count, 0, **arguments) for study in studies)
    return np.mean([test.p_value <= 0.05 for test in tests], axis=0)


def test_permutations_find_two_components_in_mmreg(mmreg):
    p_value = permutation_test(CanonicalRidge(k1=0, k2=0), *mmreg, random_state=0).p_value
    assert (p_value[:2] < 0.05).all() and 0.06 < p_value[2] < 0.13


@pytest.mark.parametrize(("n_rows", "width", "k"), [(80, 5, 0.0), (40, 60, 300.0)])
@pytest.mark.slow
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


@pytest.mark.filterwarnings("ignore:The high training correlations")
def test_a_null_second_component_of_one_wide_view_is_rarely_rejected():
    def draw(rng):
        z = rng.normal(size=(40, 1))
        X, y = (
            s * z * rng.normal(size=d) + rng.normal(size=(40, d)) for s, d in ((1, 900), (3, 8))
        )
        return X, y

    first, second = rejected(make("ridge", k="auto", scale=True), draw)
    assert first == 1 and second <= 0.15


@pytest.mark.filterwarnings("ignore:The high training correlations")
def test_what_is_removed_is_the_signal_and_not_the_loudest_column():
    """A wide view matches y's loud noise best, so that is the model's first component."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(60, 1))
    X, y = z + rng.normal(size=(60, 900)), np.c_[z, rng.normal(size=(60, 3)) * [1.5, 0.5, 0.5]]
    result = permutation_test(CanonicalRidge(2, k1=300, k2=np.inf), X, y, 99, 0)
    assert np.mean(result.null_distribution[:, 1] >= result.statistic[1]) > 0.05


def test_permuted_rows_get_the_least_rotation_that_removes_the_confounds():
    rng = np.random.default_rng(0)
    nuisance, order = linalg.orth(rng.normal(size=(12, 3))), rng.permutation(12)
    outside = np.eye(12) - nuisance @ nuisance.T
    a, b = outside @ rng.normal(size=(12, 4)), outside @ rng.normal(size=(12, 5))
    reflections = (2 * p - np.eye(12) for p in (outside, outside[order][:, order]))
    rotated = linalg.sqrtm(np.matmul(*reflections)).real @ b[order]
    assert_allclose(nuisance.T @ rotated, 0, atol=1e-9)
    found = DenseStatistic.of([a, b], Nuisance.of(nuisance, None), 1).permuted(order)
    assert_allclose(found, linalg.svdvals(a.T @ rotated)[0])


def test_weighted_groups_are_rotated_like_any_other_confounds():
    rng, groups = np.random.default_rng(0), np.arange(12) % 3
    weights, order = rng.lognormal(size=12), PermutationScheme.of(groups, "within", 12).order(0, 0)
    strata, dense = Nuisance.of(np.ones((12, 1)), groups), Nuisance.of(np.eye(3)[groups], None)
    weighted = [nuisance.weighted(weights) for nuisance in (strata, dense)]
    rows = [weighted[0].removed_from(rng.normal(size=(12, width))) for width in (4, 5)]
    assert_allclose(*(DenseStatistic.of(rows, each, 1).permuted(order) for each in weighted))


@pytest.mark.slow
def test_a_null_second_component_of_families_with_confounds_is_rarely_rejected():
    family = np.arange(60) // 3

    def draw(rng):
        X, y = 2 * rng.normal(size=(2, 20, 150))[:, family] + rng.normal(size=(2, 60, 150))
        z = rng.normal(size=(60, 1))
        return np.hstack([rng.normal(size=(60, 15)), X + z]), y + z

    model = make("ridge", k=np.inf, confounds=slice(15))
    first, second = rejected(model, draw, groups=family, permute="between")
    assert first > 0.8 and second <= 0.15


@pytest.mark.parametrize(("width", "k"), [(5, 0.0), (80, "auto")])
@pytest.mark.slow
def test_many_confounds_give_no_false_findings_and_hide_no_true_one(width, k):
    def draw(rng):
        confounds, z = rng.normal(size=(60, 15)), rng.normal(size=(60, 1))
        X, y = confounds @ rng.normal(size=(2, 15, width)) + rng.normal(size=(2, 60, width)) + z
        return np.hstack([confounds, X]), y

    first, second = rejected(make("ridge", k=k, confounds=slice(15)), draw)
    assert first == 1 and second <= 0.15


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_sites", [3, 30])
def test_within_groups_is_the_problem_with_their_means_as_confounds(container, n_sites, views):
    sites = np.arange(400) % n_sites
    X, y = (view + 5 * np.sin(sites)[:, None] for view in views)
    found = permutation_test(make("ridge", k=9.0), *map(container, (X, y)), 19, 0, groups=sites)
    partial = make("ridge", k=9.0, confounds=slice(6, None)).fit(np.c_[X, np.eye(30)[sites]], y)
    assert_allclose(found.correlations, partial.canonical_correlations_)
    assert_array_equal(found.p_value, 0.05)


@pytest.mark.slow
@chance_is_expected
def test_families_are_exchanged_whole():
    family = np.arange(60) // 3

    def draw(rng):
        X, y = rng.normal(size=(2, 20, 40))[:, family] + rng.normal(size=(2, 60, 40))
        return np.hstack([rng.normal(size=(60, 10)), X]), y

    model = make("ridge", 1, k="auto", confounds=slice(10))
    assert rejected(model, draw, 10, permute="within") >= 0.9
    assert rejected(model, draw, groups=family, permute="between") <= 0.15


@pytest.mark.parametrize("permute", ["within", "between_same_size"])
def test_shuffles_keep_their_structure_and_reach_every_order(permute):
    groups = np.array([0, 1, 2, 0, 1, 3, 4])
    orders = np.array([PermutationScheme.of(groups, permute, 7).order(0, n) for n in range(300)])
    assert_array_equal(np.sort(orders), np.tile(np.arange(7), (300, 1)))
    if permute == "within":
        assert (groups[orders] == groups).all() and len(np.unique(orders, axis=0)) == 4
    else:
        assert (orders[:, 3:5] == orders[:, :2] + 3).all() and len(np.unique(orders, axis=0)) == 12


@pytest.mark.parametrize(("width", "k"), [(5, 0.0), (80, "auto")])
@pytest.mark.slow
def test_a_scale_that_both_views_share_is_no_component(width, k):
    def draw(rng):
        X, y = rng.normal(size=(2, 60, width)) / np.sqrt(rng.chisquare(3, (60, 1)))
        return X, y

    def with_signal(rng):
        return np.array(draw(rng)) + rng.normal(size=(60, 1))

    assert rejected(make("ridge", 1, k=k), draw) <= 0.15
    assert rejected(make("ridge", 1, k=k), with_signal, 10) >= 0.9


def test_the_p_value_can_be_read_from_the_null_distribution():
    X, y = np.random.default_rng(0).standard_normal((2, 60, 4))
    X[0], y[0] = 30 * X[0], 30 * y[0]
    results = [permutation_test(CanonicalRidge(1, k1=k, k2=k), X, y, 99, 0) for k in (1, "auto")]
    assert results[0].correlations[0] > 0.9
    for result in results:
        assert result.p_value[0] == (1 + np.sum(result.null_distribution >= result.statistic)) / 100
        assert result.p_value[0] > 0.1


@pytest.mark.parametrize("shift", [0.0, 1.5])
@pytest.mark.slow
def test_a_selector_is_refitted_for_each_permutation(shift):
    def draw(rng):
        X, y = rng.normal(size=(40, 300)), np.arange(40) % 2
        X[:, :5] += shift * y[:, None]
        return X, y

    share = rejected(make_pipeline(SelectKBest(k=5), CanonicalRidge(1)), draw, 6)
    assert share == 1 if shift else share <= 1 / 3


def test_a_selector_may_find_nothing_in_permuted_rows():
    X, y = np.random.default_rng(0).normal(size=(40, 30)), np.arange(40) % 2
    model = make_pipeline(SelectFdr(), CanonicalRidge(1))
    assert permutation_test(model, X + 2 * y[:, None], y, 19, 0).p_value[0] == 0.05


@pytest.mark.parametrize(
    ("model", "looks"),
    [
        (make("ridge", k="auto"), False),
        (make("cv", k=1.0), False),
        (make_pipeline(StandardScaler(), PCA(3, svd_solver="randomized"), make("ridge")), False),
        (make("cv"), True),
        (GridSearchCV(make("ridge"), {"k1": [0, 1]}), True),
        (make_pipeline(StandardScaler(), SelectKBest(k=3), make("ridge")), True),
    ],
)
def test_only_what_looks_at_y_is_refitted(model, looks, views):
    assert Refitter.of(model, views[0], np.arange(400) % 3, None, 0).has_supervised_steps() == looks


@pytest.mark.parametrize(
    ("groups", "permute", "message"),
    [
        (None, "between", "needs groups"),
        (np.arange(400), "within", "nothing to permute"),
        (np.zeros(400), "between", "nothing to permute"),
        (np.arange(400) % 3, "between", "133 to 134 rows"),
        (None, "across", "permute"),
    ],
)
def test_shuffles_that_cannot_be_made_are_refused(groups, permute, message, views):
    with pytest.raises(ValueError, match=message):
        permutation_test(make("ridge"), *views, groups=groups, permute=permute)


def test_labels_that_are_constant_in_each_group_point_to_whole_groups(views):
    groups = np.arange(400) // 4
    with pytest.warns(UserWarning, match='permute="between"'):
        result = permutation_test(make("ridge", 1), views[0], groups % 2, 19, groups=groups)
    assert result.p_value[0] == 1


def test_each_permutation_searches_the_ridge_and_so_finds_a_signal_of_little_variance():
    X, y = quiet_signal(150, 20, seed=1)
    fixed = CanonicalRidge(1, k1=0.3, k2=0.3, scale="range")
    assert permutation_test(fixed, X, y, 39, 0).p_value[0] > 0.1
    result = permutation_test(CanonicalRidge(2), X, y, 39, 0)
    assert result.p_value[0] == 1 / 40 and result.p_value[1] > 0.05
    assert (result.null_distribution[:, 0] < result.statistic[0]).all()


@pytest.mark.slow
@chance_is_expected
def test_the_search_of_the_ridge_keeps_the_level():
    def rejects(seed):
        X, y = quiet_signal(40, 12, seed)
        return permutation_test(CanonicalRidge(1), X, y[::-1], 19, seed).p_value[0] <= 0.05

    assert np.mean(list(map(rejects, range(300)))) <= 0.075
