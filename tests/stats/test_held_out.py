import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut
from sklearn.pipeline import make_pipeline

from skcca import metrics
from skcca.stats import cross_validated_correlations, permutation_test, summary

from ..estimators import make
from ..helpers import column_correlations, pooled_correlations


@pytest.mark.parametrize("groups", [None, np.arange(400) % 9])
def test_each_fold_is_scored_by_a_fit_on_the_others(groups, views):
    (X, y), model = views, make("ridge", confounds=[1])
    splits = list((KFold if groups is None else GroupKFold)(4).split(X, y, groups))
    expected = [
        column_correlations(*model.fit(X[train], y[train]).transform(X[test], y[test]))
        for train, test in splits
    ]
    result = cross_validated_correlations(model, X, y, cv=4, groups=groups)
    assert_allclose(result.folds, expected)
    assert_allclose(result.to_frame()["mean"], pooled_correlations(model, X, y, splits))
    assert f"{result.mean[1]:.5g}" in str(result)


def test_a_selector_learns_from_the_training_folds_alone_and_sorted_labels_are_stratified():
    X, y = np.random.default_rng(0).normal(size=(100, 2000)), np.repeat(["a", "b"], 50)
    model = make_pipeline(SelectKBest(k=10), make("ridge", 1))
    assert abs(cross_validated_correlations(model, X, y).mean[0]) < 0.3
    assert np.isnan(cross_validated_correlations(model, X, y, cv=KFold(5)).folds[0]).all()


def test_few_groups_get_a_fold_each(views):
    assert (
        len(cross_validated_correlations(make("ridge"), *views, groups=np.arange(400) % 3).folds)
        == 3
    )


def test_folds_of_one_row_are_pooled(views):
    (X, y), model = (view[:30] for view in views), make("ridge")
    result = cross_validated_correlations(model, X, y, cv=LeaveOneOut())
    assert_allclose(result.mean, pooled_correlations(model, X, y, LeaveOneOut().split(X)))
    assert np.isnan(result.folds).all() and "nan" in str(result)


def test_the_summary_prints_what_the_other_functions_give(views, capsys):
    model = make("ridge").fit(*views)
    result = summary(model, *views, n_permutations=19, random_state=0)
    expected = [
        model.canonical_correlations_,
        cross_validated_correlations(model, *views).mean,
        permutation_test(model, *views, 19, 0).p_value,
        *metrics.variance_explained(model, *views),
        *metrics.redundancy(model, *views),
    ]
    assert_allclose(result.to_frame().T, expected)
    printed = np.loadtxt(capsys.readouterr().out.splitlines(), skiprows=1)
    assert_array_equal(printed[:, 0], result.to_frame().index)
    assert_allclose(printed[:, 1:].T, expected, atol=5e-4)
