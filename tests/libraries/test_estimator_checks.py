"""The estimators as scikit-learn sees them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import skcca

from ..estimators import ALL, LINEAR, MAKERS, SLOW, each, make

# The checks feed whole-number targets, tiny samples and rank-deficient views.
tolerant = pytest.mark.filterwarnings(
    "ignore:predict returns numbers",
    "ignore:The high training correlations",
    "ignore:n_components=.* is above the rank",
    "ignore:fit did not converge",
    "ignore:The least populated class",
    "ignore:Can't check dok sparse matrix",
)
DEFAULTS = [getattr(skcca, name)() for name in skcca.__all__]
VARIANTS = [
    *(make(name, None) for name in ("iterative", "rsg+", "gradient", "deep") if name in MAKERS),
    skcca.SparseCCA(n_nonzero_x=2, n_init=5),
    skcca.CanonicalRidge(target_type="continuous"),
    skcca.CanonicalRidge(target_type="labels"),
    skcca.StochasticRiemannianCCA(target_type="labels", random_state=0),
    skcca.MultiviewCCA(method="maxvar", n_nonzero=2, n_init=5),
    make("multiview", None),
]
_LINEAR_TYPES = tuple(type(make(name)) for name in [*LINEAR, "multiview"])


def expected_failures(estimator):
    if isinstance(estimator, _LINEAR_TYPES):
        return {}
    reason = "a stochastic solver depends on the order of the rows"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


CHECKS = estimator_checks.parametrize_with_checks(
    DEFAULTS + VARIANTS, expected_failed_checks=expected_failures
)


def marked(case):
    """The checks of sparse input fit many times, which takes the coder long."""
    estimator, check = getattr(case, "values", case)
    slow = isinstance(estimator, skcca.SparseCovarianceCoder) and "sparse" in check.func.__name__
    slow |= getattr(estimator, "solver", None) in SLOW
    marks = [*getattr(case, "marks", ()), *[pytest.mark.slow] * slow]
    return pytest.param(estimator, check, marks=marks)


@tolerant
@pytest.mark.parametrize(CHECKS.args[0], list(map(marked, CHECKS.args[1])), **CHECKS.kwargs)
def test_estimator_checks(estimator, check):
    check(estimator)


@tolerant
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_global_output_transform_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
@each(ALL)
def test_checks_that_the_standard_set_leaves_out(name, check):
    estimator = make(name, None)
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)


@pytest.mark.parametrize("routing", [False, True])
@each(ALL)
def test_sits_before_a_classifier_in_a_search(name, routing):
    X, y = load_wine(return_X_y=True)
    if name == "deep":
        step = make(name, learning_rate=0.03, n_iter_no_change=5)
    else:
        step = make(name, 6 if name in ("online", "gradient") else 2)
    pipeline = make_pipeline(StandardScaler(), step, LogisticRegression())
    cv = KFold(3, shuffle=True, random_state=0)
    with config_context(enable_metadata_routing=routing):
        search = GridSearchCV(
            pipeline, {"logisticregression__fit_intercept": [False, True]}, cv=cv
        ).fit(X, y)
    assert search.best_score_ > 0.88


@each(ALL)
def test_sits_before_a_regressor_without_leaking_y(name, views):
    X, y = views
    pipeline = make_pipeline(make(name), Ridge()).fit(X, y)
    features = make(name).fit(X, y).transform(X)
    assert_allclose(pipeline.predict(X), Ridge().fit(features, y).predict(features))


def test_routed_weights_reach_fit_and_score(views):
    X, y = views
    weights = np.random.default_rng(0).uniform(size=len(X))
    with config_context(enable_metadata_routing=True):
        model = make("ridge").set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=True)
        scores = cross_val_score(model, X, y, cv=2, params={"sample_weight": weights})
    model = make("ridge").fit(X[200:], y[200:], weights[200:])
    assert scores[0] == pytest.approx(model.score(X[:200], y[:200], weights[:200]))


@pytest.mark.slow
def test_search_sweeps_step_size_and_ridges_in_two_processes(views):
    grid = {"step_size": [0.3, 1.0], "k1": [0.0, 1e9], "k2": [0.0, 1e9]}
    search = GridSearchCV(make("preconditioned"), grid, cv=2, n_jobs=2).fit(*views)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert search.best_params_["k1"] == search.best_params_["k2"] == 0


@each(["ridge", "preconditioned"])
def test_pandas_output_keeps_the_index_and_leaves_the_methods_working(name, views):
    X, y = (pd.DataFrame(view, index=np.arange(400) + 7).add_prefix("c") for view in views)
    model = make(name).set_output(transform="pandas").fit(X, y)
    scores = model.transform(X)
    assert scores.index.equals(X.index)
    assert list(scores.columns) == list(model.get_feature_names_out())
    assert model.inverse_transform(scores).shape == X.shape
    assert model.score(X, y) == pytest.approx(model.canonical_correlations_.sum())
