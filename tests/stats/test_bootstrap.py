import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcca import CanonicalRidge
from skcca.datasets import make_paired_views
from skcca.stats import bootstrap

from ..estimators import make
from ..helpers import chance_is_expected, column_correlations


@pytest.mark.slow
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


@pytest.mark.parametrize("strength", [0.0, 0.35])
@pytest.mark.slow
@chance_is_expected
def test_intervals_on_wide_views_hold_the_correlation_of_new_rows(strength):
    model, held = make("ridge", 1, k=200.0), []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(2, 2040, 80)) + strength * rng.normal(size=(2040, 1))
        true = column_correlations(*model.fit(X[:40], y[:40]).transform(X[40:], y[40:]))
        training, low, high = bootstrap(model, X[:40], y[:40], 60, seed).correlations
        held.append(low < true < high < training)
    assert np.sum(held) >= 7


def test_a_selector_does_not_see_the_rows_that_are_left_out():
    X, y = np.random.default_rng(0).normal(size=(60, 2000)), np.arange(60) % 2
    result = bootstrap(make_pipeline(SelectKBest(k=10), make("ridge", 1)), X, y, 40, 0)
    assert result.correlations.estimate > 0.7 and result.correlations.low < 0
    assert abs(result.held_out) < 0.25


def test_a_pipeline_and_weights_give_the_same_resamples(views):
    X, y = views
    bare = make("ridge", k=0, confounds=[0])
    expected = bootstrap(bare, X, y, 9, 0)
    found = bootstrap(make_pipeline(StandardScaler(), bare), X, y, 9, 0)
    for field in ("correlations", "x_loadings", "y_loadings"):
        assert_allclose(getattr(found, field), getattr(expected, field), atol=1e-8)


def test_copies_of_a_row_stay_in_one_fold_of_a_search(views):
    def scorer(model, X, y):
        overlaps.append(len(np.intersect1d(X[:, 0], model.rows)))
        return 0.0

    class Remembering(type(make("ridge"))):
        def fit(self, X, y):
            self.rows = X[:, 0]
            return super().fit(X, y)

    overlaps = []
    bootstrap(GridSearchCV(Remembering(1), {"k1": [1.0]}, scoring=scorer, cv=7), *views, 3, 0)
    assert len(overlaps) == 28 and not any(overlaps)


def test_a_class_may_be_missing_from_a_resample(views):
    labels = np.where(np.arange(400) == 0, 2, views[0][:, 0] > 0)
    for model in (make("ridge"), make_pipeline(StandardScaler(), make("ridge"))):
        result = bootstrap(model, views[0], labels, 9, 0)
        assert np.isfinite(result.y_loadings).all() and result.correlations.low[0] > 0.7


@pytest.mark.filterwarnings("ignore:.*read as continuous")
def test_a_resample_reads_y_as_all_the_rows_do():
    y = np.arange(25)
    X = y[:, None] + np.random.default_rng(0).normal(size=(25, 2))
    result = bootstrap(make_pipeline(StandardScaler(), make("ridge", 1)), X, y, 9, 0)
    assert result.correlations.low > 0.9


def test_a_random_fit_gets_intervals_about_its_own_loadings(views):
    model = make("preconditioned", random_state=None).fit(*views)
    assert_array_equal(bootstrap(model, *views, 2).x_loadings.estimate, model.x_loadings_)
    half = [view[:200] for view in views]
    expected = make("ridge").fit(*half).x_loadings_
    assert_allclose(bootstrap(make("ridge").fit(*views), *half, 2).x_loadings.estimate, expected)


def test_the_frame_names_each_loading(views):
    X, y = (pd.DataFrame(view).add_prefix(name) for view, name in zip(views, "gl", strict=True))
    result = bootstrap(make("ridge"), X, y, 9, 0)
    assert_array_equal(result.x_loadings, bootstrap(make("ridge"), *views, 9, 0).x_loadings)
    frame = result.to_frame().set_index(["quantity", "feature", "component"])
    assert len(frame) == 2 * (1 + 6 + 5)
    assert_array_equal(frame.loc["x loading", "g4", 2], np.array(result.x_loadings)[:, 4, 1])
    assert_array_equal(frame.loc["y loading", "l1", 1], np.array(result.y_loadings)[:, 1, 0])
    assert frame.loc["held-out correlation", "", 2]["estimate"] == result.held_out[1]


def test_few_groups_are_warned_of(views):
    with pytest.warns(UserWarning, match="only 4 groups"):
        bootstrap(make("ridge"), *views, 5, 0, groups=np.arange(400) % 4)


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: make_pipeline(None, model)])
@pytest.mark.parametrize("k1", ["auto", 30.0])
def test_resamples_keep_the_original_ridges(wrap, k1):
    X, y = make_paired_views(80, 20, 6, correlations=(0.95,), random_state=0)
    tuned = CanonicalRidge(1, k1=k1).fit(X, y)
    fixed = CanonicalRidge(1, k1=tuned.k1_, k2=tuned.k2_, scale=(k1 == "auto" and "range", "range"))
    found, expected = (bootstrap(wrap(model), X, y, 9, 0) for model in (tuned, fixed))
    assert_allclose(found.x_loadings.low, expected.x_loadings.low)
