import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    LeaveOneOut,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
    check_cv,
)

from skcca import CanonicalRidge, CanonicalRidgeCV
from skcca._inputs.folds import Folds
from skcca._inputs.reading import read_new
from skcca.datasets import load_split_digits, make_paired_views

from ..helpers import allocating_less_than, chance_is_expected, pooled_correlations, split_scores


def compare(X, y, k1s, k2s, cv, scale=False, **fit_arguments):
    ours = CanonicalRidgeCV(2, k1s=k1s, k2s=k2s, cv=cv, scale=scale).fit(X, y, **fit_arguments)
    search = GridSearchCV(CanonicalRidge(2, scale=scale), {"k1": k1s, "k2": k2s}, cv=cv)
    search.fit(X, y, **fit_arguments)
    assert set(ours.cv_results_) == set(search.cv_results_)
    assert ours.cv_results_["params"] == search.cv_results_["params"]
    for key in ours.cv_results_:
        if key.startswith(("split", "std_test")):
            assert_allclose(ours.cv_results_[key], search.cv_results_[key], atol=1e-8)
    splits = list(check_cv(cv).split(X, y, **fit_arguments))
    models = [CanonicalRidge(2, scale=scale, **params) for params in ours.cv_results_["params"]]
    pooled = [pooled_correlations(model, X, y, splits).sum() for model in models]
    assert_allclose(ours.cv_results_["mean_test_score"], pooled, atol=1e-8)
    assert ours.best_score_ == pytest.approx(max(pooled))
    assert_allclose(ours.transform(X), models[np.argmax(pooled)].fit_transform(X, y), atol=1e-8)


@pytest.mark.parametrize("cv", [3, ShuffleSplit(3, random_state=0), TimeSeriesSplit(3)], ids=str)
@pytest.mark.parametrize("scale", [False, True])
def test_scores_equal_grid_search(cv, scale):
    compare(*load_split_digits(), [0, 3.0, np.inf], [0, 40.0], cv, scale)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("scale", [False, True])
@chance_is_expected
def test_wide_scores_equal_grid_search(container, scale):
    X, y = make_paired_views(40, 300, 8, random_state=0)
    compare(container(np.maximum(X, 0)), y, [1.0, 1e3], [0.5, 50.0], 4, scale)


def test_groups_and_strata_reach_the_splitter(views):
    compare(*views, [1.0, 100.0], [1.0], GroupKFold(3), groups=np.arange(400) % 7)
    compare(*load_iris(return_X_y=True), [0.1, 100.0], [1.0], StratifiedKFold(3))


def test_weights_train_and_score(views):
    X, y = views
    weights = np.random.default_rng(0).integers(0, 4, 400)
    model = CanonicalRidgeCV(2, k1s=[5.0], k2s=[9.0], cv=2).fit(X, y, weights)
    first = CanonicalRidge(2, k1=5.0, k2=9.0).fit(X[200:], y[200:], weights[200:])
    expected = first.score(X[:200], y[:200], weights[:200])
    assert model.cv_results_["split0_test_score"][0] == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(30, 4, 4), (20, 90, 5)])
@chance_is_expected
def test_leave_one_out_pools_the_held_out_scores(shape):
    X, y = make_paired_views(*shape, random_state=0)
    model = CanonicalRidgeCV(2, k1s=[3.0], k2s=[2.0], cv=LeaveOneOut()).fit(X, y)
    a, b = np.hstack([
        CanonicalRidge(2, k1=3.0, k2=2.0).fit(X[train], y[train]).transform(X[test], y[test])
        for train, test in LeaveOneOut().split(X)
    ])  # fmt: skip
    pooled = (a * b).sum(axis=0) / np.sqrt((a**2).sum(axis=0) * (b**2).sum(axis=0))
    assert model.best_score_ == pytest.approx(pooled.sum())
    assert np.isnan(model.cv_results_["split0_test_score"]).all()


def test_folds_of_a_single_class_are_pooled():
    model = CanonicalRidgeCV(1).fit(*load_iris(return_X_y=True))
    assert model.best_score_ > 0.9


@chance_is_expected
def test_default_grid_follows_the_units_and_beats_plain_cca():
    X, y = make_paired_views(2100, 90, 90, correlations=(0.95,), random_state=0)
    model = CanonicalRidgeCV(1, scale=True).fit(X[:200], y[:200])
    plain = CanonicalRidge(1, k1=0, k2=0).fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > plain.score(X[200:], y[200:])
    small, large = (
        CanonicalRidgeCV(1, scale=False).fit(unit * X[:200], y[:200]) for unit in (1, 1000)
    )
    assert large.k1_ == pytest.approx(1e6 * small.k1_)


@pytest.mark.parametrize("grids", [{}, {"k1s": [0.1, 30.0]}, {"k1s": [30.0], "k2s": [1.0]}])
def test_the_best_parameters_repeat_the_model(grids, views):
    search = CanonicalRidgeCV(2, **grids).fit(*views)
    repeated = CanonicalRidge(2, **search.best_params_).fit(*views)
    assert_allclose(repeated.x_weights_, search.x_weights_)


def test_jobs_do_not_change_the_result(views):
    a, b = (CanonicalRidgeCV(2, n_jobs=n_jobs).fit(*views).cv_results_ for n_jobs in (1, 2))
    assert_array_equal(a["mean_test_score"], b["mean_test_score"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k1s": []}, "k1s"),
        ({"k2s": [1, -1]}, "k2s"),
        ({"k1s": ["auto"]}, "k1s"),
        ({"cv": []}, "cv"),
    ],
)
def test_bad_grids_are_refused(views, arguments, message):
    with pytest.raises(ValueError, match=message):
        CanonicalRidgeCV(**arguments).fit(*views)


@chance_is_expected
def test_default_grid_reaches_below_the_faintest_axis():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(200, 5))
    X = factors * np.geomspace(1, 1e-5, 5) @ rng.normal(size=(5, 150))
    model = CanonicalRidgeCV(1).fit(X[:100], factors[:100, -1])
    assert_allclose(model.predict(X[100:]), factors[100:, -1], atol=0.02)


def test_a_splitter_gets_the_views_as_given(views):
    class ByColumn:
        def split(self, X, y=None, groups=None):
            assert X is table and y is labels
            yield np.flatnonzero(X["c0"] > 0), np.flatnonzero(X["c0"] <= 0)

    table, labels = pd.DataFrame(views[0]).add_prefix("c"), np.where(views[1][:, 0] > 0, "a", "b")
    model, train = CanonicalRidgeCV(1, k1s=[1], k2s=[1], cv=ByColumn()), views[0][:, 0] > 0
    expected = (
        CanonicalRidge(1, k1=1, k2=1)
        .fit(table[train], labels[train])
        .score(table[~train], labels[~train])
    )
    assert split_scores(model.fit(table, labels)) == pytest.approx([expected])


def test_leave_one_out_does_not_hold_every_training_fold():
    X, y = np.random.default_rng(0).normal(size=(2, 2000, 1))
    data = read_new(X, y, None, "continuous")[1]
    with allocating_less_than(2):  # the folds' indices take 32 MB
        assert len(Folds.of(LeaveOneOut(), data, X, y, None).tests) == 2000
