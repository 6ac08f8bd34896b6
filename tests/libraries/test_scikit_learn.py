"""Metadata routing, frozen estimators, notebooks, ``set_output``, threads and samplers."""

import threading
import warnings
from urllib.error import HTTPError

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.ensemble import VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from skcca import CanonicalRidge, CanonicalRidgeCV, SparseCCA, metrics, stats
from skcca._core.warn import silence
from skcca.datasets import fetch_mediamill
from skcca.pipeline import TwoViewPipeline, make_streaming_pipeline

from ..estimators import ALL, PAIRED, each, make
from ..helpers import allocating_less_than, blobs

GROUPS = np.arange(400) % 40


def by_groups():
    return CanonicalRidgeCV(2, k1s=[1.0, 300.0], k2s=[1.0], cv=GroupKFold(3))


SEARCHES = {
    "bare": by_groups,
    "pipeline": lambda: make_pipeline(StandardScaler(), by_groups()),
    "two views": lambda: TwoViewPipeline(by_groups(), y_transformer=StandardScaler()),
    "stock": lambda: GridSearchCV(CanonicalRidge(2), {"k1": [1, 300]}, cv=GroupKFold(3)),
}


@pytest.mark.parametrize("kind", SEARCHES)
def test_groups_reach_a_search_under_metadata_routing(kind, views):
    def results():
        model = SEARCHES[kind]()
        return [
            stats.cross_validated_correlations(model, *views, cv=2, groups=GROUPS).mean,
            stats.permutation_test(model, *views, 2, 0, groups=GROUPS).null_distribution,
            stats.bootstrap(model, *views, 20, 0, groups=GROUPS).correlations.low,
        ]

    expected = results()
    with config_context(enable_metadata_routing=True):
        for found, own in zip(results(), expected, strict=True):
            assert_allclose(found, own)


def test_an_outer_search_hands_groups_to_the_inner_one(views):
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(
            by_groups(), {"scale": [False]}, cv=GroupKFold(2), error_score="raise"
        )
        found = search.fit(*views, groups=GROUPS).best_estimator_.best_score_
    assert found == by_groups().fit(*views, groups=GROUPS).best_score_


@pytest.mark.parametrize("inside", [False, True])
def test_statistics_and_plots_see_through_a_frozen_model(inside, views):
    model = make_pipeline(StandardScaler(), CanonicalRidge(2)).fit(*views)
    frozen = (
        make_pipeline(model[0], FrozenEstimator(model[1])) if inside else FrozenEstimator(model)
    )
    for measure in (
        lambda own: stats.permutation_test(own, *views, 9, 0).null_distribution,
        lambda own: stats.bootstrap(own, *views, 20, 0).correlations,
        lambda own: stats.cross_validated_correlations(own, *views).mean,
        lambda own: metrics.redundancy(own, *views),
    ):
        assert_allclose(measure(frozen), measure(model))
    plot = pytest.importorskip("skcca.plot", exc_type=ImportError)
    found, expected = (plot.SamplesDisplay.from_estimator(own, *views) for own in (frozen, model))
    assert_array_equal(*(own.ax_.collections[0].get_offsets() for own in (found, expected)))
    pytest.importorskip("matplotlib.pyplot").close("all")


def test_samplers_act_in_refits_and_never_on_the_rows_that_are_judged():
    imblearn = pytest.importorskip("imblearn")
    X, y = blobs(300, 8, 3)
    y[:150], X[:150] = y[150], X[150] + np.random.default_rng(0).normal(size=(150, 8))
    sampler = imblearn.over_sampling.RandomOverSampler(random_state=0)
    steps = StandardScaler(), sampler, SparseCCA(2, n_nonzero_x=3, n_init=3)
    model = imblearn.pipeline.make_pipeline(*steps).fit(X, y)
    assert model[-1].n_samples_seen_ > len(X)
    assert_allclose(
        metrics.redundancy(model, X, y), metrics.redundancy(model[-1], model[0].transform(X), y)
    )
    assert stats.permutation_test(model, X, y, 4, 0).p_value[0] == 0.2
    assert stats.cross_validated_correlations(model, X, y, cv=2).mean[0] > 0.5
    low, high = stats.bootstrap(model, X, y, 20, 0).correlations[1:]
    assert 0.5 < low[0] < high[0] <= 1
    assert stats.selection_frequency(model, X, y, 4, 0).frequency["X"].max() == 1
    plot = pytest.importorskip("skcca.plot", exc_type=ImportError)
    points = plot.SamplesDisplay.from_estimator(model, X, y).ax_.collections
    assert sum(len(own.get_offsets()) for own in points) == len(X)
    pytest.importorskip("matplotlib.pyplot").close("all")


def test_silence_holds_for_one_thread_alone():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with silence():
            warnings.warn("own", stacklevel=1)
            other = threading.Thread(target=warnings.warn, args=("other",))
            other.start()
            other.join()
        warnings.warn("after", stacklevel=1)
    assert [str(warning.message) for warning in caught] == ["other", "after"]


def test_the_threading_back_end_leaves_the_warning_filters_alone(views):
    expected, before = stats.bootstrap(CanonicalRidge(2), *views, 60, 0), list(warnings.filters)
    with joblib.parallel_config(backend="threading"):
        for _ in range(3):
            found = stats.bootstrap(CanonicalRidge(2), *views, 60, 0, n_jobs=4)
            CanonicalRidgeCV(2, n_jobs=4).fit(*views)
            assert warnings.filters == before
    assert_array_equal(found.correlations, expected.correlations)


def test_an_error_from_openml_says_how_to_work_offline(monkeypatch, tmp_path):
    def refuse(request, *args, **kwargs):
        with HTTPError(request.full_url, 412, "No results", None, None) as error:
            raise error

    monkeypatch.delenv("SKCCA_DATA", raising=False)
    monkeypatch.setattr("sklearn.datasets._openml.urlopen", refuse)
    with pytest.raises(OSError, match=r"No active dataset mediamill.*SKCCA_DATA"):
        fetch_mediamill(data_home=tmp_path)


@each(ALL)
def test_showing_a_model_neither_raises_nor_solves(name, views):
    model = make(name).fit(*views).set_params(n_components=99)
    assert {"fit", "n_components_"} <= set(dir(model)) and "n_components_" not in dir(make(name))
    assert type(model).__name__ in model._repr_html_()


def test_naming_the_scores_after_new_parameters_needs_no_solve(views, monkeypatch):
    model = CanonicalRidge(2).fit(*views).set_params(n_components=3)
    monkeypatch.delattr("skcca._ridge.estimator.solve_ridge")
    assert len(model.get_feature_names_out()) == 3


def test_showing_a_wide_model_is_cheap():
    X, y = np.random.default_rng(0).normal(size=(2, 60, 4000))
    model = CanonicalRidge(2, k1=1e4, k2=1e4, solver="iterative", verbose=1).partial_fit(X, y)
    for own in (model, make_pipeline(model), TwoViewPipeline(model).partial_fit(X, y)):
        with allocating_less_than(2):
            assert "CanonicalRidge" in own._repr_html_()


@each([*PAIRED, "pipeline"])
def test_tables_come_out_for_both_views_with_their_own_index(name, views):
    X, y = (pd.DataFrame(view, index=np.arange(400)[::-1]) for view in views)
    scaled = TwoViewPipeline(CanonicalRidge(2), y_transformer=StandardScaler())
    model = (scaled if name == "pipeline" else make(name)).fit(X, y)
    expected = model.transform_y(y)
    model.set_output(transform="pandas")
    for table in (model.transform(X, y)[1], model.transform_y(y)):
        assert table.index.equals(y.index) and list(table) == list(model.get_feature_names_out())
        assert_array_equal(table, expected)


def test_a_stateless_step_of_a_stream_learns_its_feature_names(views):
    pipeline = make_streaming_pipeline(Normalizer(), CanonicalRidge(2), Normalizer())
    with pytest.raises(ValueError, match="inconsistent"):
        pipeline.partial_fit(views[0][:9, :3], views[1])
    names = pipeline.partial_fit(*views).get_feature_names_out()
    assert list(names) == ["canonicalridge0", "canonicalridge1"]


def test_a_model_of_numbers_is_a_regressor(views):
    X, y = views[0], views[1][:, 0]
    model = CanonicalRidge(target_type="continuous")
    assert_allclose(
        VotingRegressor([("a", model)]).fit(X, y).predict(X), model.fit(X, y).predict(X)
    )


def test_only_canonical_ridge_is_sent_to_canonical_ridge_cv_for_leave_one_out(views):
    for kind in (CanonicalRidge, SparseCCA):
        with pytest.raises(ValueError, match="at least 2 rows") as error:
            kind(1).fit(*views).score(views[0][:1], views[1][:1])
        assert ("CanonicalRidgeCV" in str(error.value)) == (kind is CanonicalRidge)


def test_set_output_reaches_the_transformer_before_named_confounds(views):
    X, y = pd.DataFrame(views[0]).add_prefix("c"), views[1]
    model = TwoViewPipeline(CanonicalRidge(1, confounds=["c2"]), x_transformer=StandardScaler())
    assert model.set_output(transform="pandas").fit(X, y).estimator_.confounds_.tolist() == [2]
