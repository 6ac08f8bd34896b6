"""Inference for models that choose their columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skcca import CanonicalRidge, MultiviewCCA, SparseCCA
from skcca.datasets import make_sparse_views
from skcca.stats import bootstrap, permutation_test, selection_frequency, summary

from ..helpers import blobs, chance_is_expected


def choosing(count, n_components=None, **params):
    return SparseCCA(n_components, n_nonzero_x=count, n_nonzero_y=count, n_init=5, **params)


@pytest.fixture
def two_pairs():
    """Columns 0 are a strong pair, and columns 1 one that is nearly as strong."""
    X, y = np.random.default_rng(0).standard_normal((2, 150, 12))
    y[:, :2] += 1.5 * X[:, :2]
    return pd.DataFrame(X).add_prefix("gene$"), pd.DataFrame(y).add_prefix("lipid_")


@pytest.mark.slow
def test_permutations_repeat_the_choice_of_columns():
    p_values = []
    for seed in range(40):
        X, y = np.random.default_rng(seed).standard_normal((2, 40, 30))
        y[:, 0] += 3 * X[:, 0] * (seed % 2)
        p_values.append(permutation_test(choosing(1, 2), X, y, 9, seed).p_value)
    noise, one_pair = (np.array(p_values[odd::2]) for odd in (0, 1))
    assert (one_pair[:, 0] == 0.1).all()
    assert 0.4 < noise[:, 0].mean() < 0.7 and 0.4 < one_pair[:, 1].mean() < 0.75


@chance_is_expected
def test_a_sparse_test_finds_what_a_dense_one_misses():
    X, y = make_sparse_views(100, 300, n_nonzero=2, random_state=0)
    assert permutation_test(choosing(2), X, y, 19, 0).p_value[0] == 0.05
    assert permutation_test(CanonicalRidge(1, k1="auto", k2="auto"), X, y, 19, 0).p_value[0] > 0.05


@pytest.mark.slow
def test_a_search_over_counts_is_repeated_for_each_permutation(two_pairs):
    search = GridSearchCV(choosing(1), {"n_nonzero_x": [1, 3]}, cv=2)
    assert permutation_test(search, *two_pairs, 9, 0).p_value[0] == 0.1
    unpaired = two_pairs[0], two_pairs[1][::-1].reset_index(drop=True)
    assert permutation_test(search, *unpaired, 9, 0).p_value[0] > 0.1


def test_a_summary_judges_sparse_components_on_held_out_rows(two_pairs):
    table = summary(choosing(1, 3), *two_pairs, n_permutations=19, random_state=0).to_frame()
    assert_array_equal(table["p_value"] <= 0.05, [True, True, False])


def test_bootstrap_frequencies_follow_components_that_change_places(two_pairs):
    result = bootstrap(choosing(2, 2, confounds=["gene$11"]), *two_pairs, 30, 0)
    for shares in (result.x_selection_frequency, result.y_selection_frequency):
        assert_allclose(shares.sum(axis=0), 2)
        assert_array_equal(np.sort(shares[:2].max(axis=1)), 1)
        assert shares[2:].max() < 0.8
    rows = result.to_frame().query("quantity == 'y selection frequency' and estimate == 1")
    assert set(rows["feature"]) == {"lipid_0", "lipid_1"}
    assert bootstrap(CanonicalRidge(1), *two_pairs, 2, 0).x_selection_frequency is None


def test_columns_that_can_stand_in_for_each_other_share_their_frequency():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((2, 100, 8))
    X[:, 1] = X[:, 0] + 0.01 * X[:, 1]
    y[:, 4] += 2 * X[:, 0]
    result = selection_frequency(choosing(1), X, y, 40, 0)
    assert result.frequency["y"][4] == 1 and result.frequency["X"][:2].sum() == pytest.approx(1)
    assert result.frequency["X"][:2].min() > 0.1
    assert_array_equal(result.selected["X"], choosing(1).fit(X, y).x_weights_[:, 0] != 0)


def test_a_pipelines_features_are_matched_by_name():
    X, labels = blobs(120, 1, 2, noise=0.3)
    X = np.insert(np.random.default_rng(1).standard_normal((120, 20)), 10, X[:, 0], axis=1)
    model = make_pipeline(SelectKBest(k=5), SparseCCA(n_nonzero_x=1))
    found = selection_frequency(model, X, labels, 10, 0).to_frame().set_index("feature")
    assert found["frequency"].to_dict() == dict.fromkeys(found.index, 0) | {"x10": 1}
    result = bootstrap(model, X, labels, 10, 0)
    assert_array_equal(result.x_selection_frequency[:, 0], result.x_names == "x10")


@pytest.mark.slow
def test_several_views_print_their_signature_with_any_number_of_jobs(two_pairs):
    table = pd.concat(two_pairs, axis=1)
    model = MultiviewCCA(2, views={"genes": slice(0, 12), "lipids": slice(12, 24)}, n_nonzero=1)
    groups = np.arange(150) // 5
    one, two = (
        selection_frequency(model, table, None, 4, 0, groups=groups, n_jobs=n) for n in (1, 2)
    )
    assert one.to_frame().equals(two.to_frame())
    assert str(one).split()[4::3] == ["gene$0", "gene$1", "lipid_0", "lipid_1"]
    with pytest.raises(TypeError, match="SparseCCA or a MultiviewCCA"):
        selection_frequency(CanonicalRidge(), *two_pairs)


def test_more_columns_of_the_same_factor_are_no_second_component():
    rng, p_values = np.random.default_rng(0), []
    for factor in rng.standard_normal((4, 400, 1)):
        X, y = rng.standard_normal((2, 400, 30)) + 0.6 * factor
        model = SparseCCA(2, n_nonzero_x=2, n_nonzero_y=2, n_init=3)
        p_values.append(permutation_test(model, X, y, 9, 0).p_value)
    first, second = np.transpose(p_values)
    assert (first == 0.1).all() and second.mean() > 0.3
