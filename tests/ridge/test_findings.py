"""What users read off a fit: its expected correlations, its size, and PLS's usual figures."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.pipeline import make_pipeline

from skcca import (
    CanonicalRidge,
    CanonicalRidgeCV,
    MultiviewCCA,
    ProbabilisticCanonicalRidge,
    SparseCCA,
)
from skcca.metrics import covariance_explained
from skcca.stats import bootstrap, permutation_test, summary

from ..helpers import column_correlations, stream

WITH_SPECTRA = [CanonicalRidge, CanonicalRidgeCV, ProbabilisticCanonicalRidge, SparseCCA]


def pair(n_rows, width, rho, seed=0):
    X, y = np.random.default_rng(seed).standard_normal((2, n_rows, width))
    y[:, : len(rho)] = rho * X[:, : len(rho)] + np.sqrt(1 - np.square(rho)) * y[:, : len(rho)]
    return X, y


@pytest.mark.parametrize(("width", "k"), [(60, "auto"), (60, 0), (60, np.inf), (520, 100)])
def test_the_estimate_is_what_new_rows_get(width, k):
    X, y = pair(5 * width + 4000, width, [0.95, 0.85])
    model = stream(CanonicalRidge(3, k1=k, k2=k), X[:-4000], y[:-4000], 100)
    held_out = column_correlations(*model.transform(X[-4000:], y[-4000:]))
    assert_allclose(model.expected_correlations_, held_out, atol=0.12)
    assert model.canonical_correlations_[2] > 0.5
    loaded = pickle.loads(pickle.dumps(model))
    assert_allclose(loaded.expected_correlations_, model.expected_correlations_)


@pytest.mark.parametrize("kind", WITH_SPECTRA)
@pytest.mark.parametrize("rho", [[], [0.9], [0.9, 0.7, 0.6]])
def test_auto_keeps_the_real_pairs_and_at_least_one(kind, rho):
    X, y = pair(400, 12, np.array(rho))
    model = kind("auto").fit(X, y)
    assert model.n_components_ == len(model.get_feature_names_out()) == max(len(rho), 1)
    assert model.expected_correlations_.shape == (model.n_components_,)


def test_auto_follows_a_stream_and_set_params():
    X, y = pair(6000, 10, [0.9, 0.2])
    model = CanonicalRidge("auto").partial_fit(X[:100], y[:100])
    assert len(model.get_feature_names_out()) == 1
    assert model.partial_fit(X[100:], y[100:]).n_components_ == 2
    assert_allclose(model.predict(X), CanonicalRidge(2).fit(X, y).predict(X), atol=1e-9)
    assert model.set_params(n_components=None).n_components_ == 10


@pytest.mark.parametrize(
    "model", [CanonicalRidge(2, solver="iterative"), SparseCCA(2, n_nonzero_x=3)]
)
def test_a_model_without_spectra_names_the_remedy(model):
    X, y = pair(200, 8, [0.9, 0.8])
    with pytest.raises(AttributeError, match="cross_validated_correlations"):
        _ = model.fit(X, y).expected_correlations_
    with pytest.raises(ValueError, match="cross_validated_correlations"):
        model.set_params(n_components="auto").fit(X, y)


@pytest.mark.filterwarnings("ignore:The high training correlations")
@pytest.mark.parametrize("width", [6, 90])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("n_confounds", [0, 2])
def test_covariance_explained_is_the_share_of_the_squared_singular_values(
    width, scale, n_confounds
):
    X, y = pair(40, width, [0.9])
    X *= np.arange(1, width + 1)
    model = CanonicalRidge(3, k1=np.inf, k2=np.inf, scale=scale, confounds=slice(n_confounds))
    known = np.linalg.qr(np.c_[np.ones(40), X[:, :n_confounds]])[0]
    a, b = (view - known @ (known.T @ view) for view in (X[:, n_confounds:], y))
    a, b = (view / view.std(axis=0) if scale else view for view in (a, b))
    squares = np.linalg.svd(a.T @ b, compute_uv=False) ** 2
    assert_allclose(covariance_explained(model.fit(X, y), X, y), squares[:3] / squares.sum())


def planted():
    rng = np.random.default_rng(0)
    X, shared = rng.standard_normal((300, 20)), rng.standard_normal((300, 1))
    X[:, [0, 1, 10, 11]] += shared
    return X, shared[:, 0] + rng.standard_normal(300)


def test_weight_ratios_of_least_squares_are_its_t_statistics():
    X, y = planted()
    design = X - X.mean(axis=0)
    slopes, left = np.linalg.lstsq(design, y - y.mean(), rcond=None)[:2]
    t = slopes / np.sqrt(left / 279 * np.diag(np.linalg.inv(design.T @ design)))
    found = bootstrap(CanonicalRidge(1, k1=0, k2=0), X, y, 199, 0).x_weight_ratios[:, 0]
    assert_allclose(abs(found), abs(t), rtol=0.25, atol=0.1)


def test_weight_ratios_follow_the_features_of_pipelines_and_views():
    X, y = planted()
    pipeline = make_pipeline(SelectKBest(f_regression, k=6), CanonicalRidge(1)).fit(X, y)
    ratios = abs(bootstrap(pipeline, X, y, 49, 0).x_weight_ratios[:, 0])
    whole = abs(bootstrap(CanonicalRidge(1), X, y, 49, 0).x_weight_ratios[:, 0])
    assert_allclose(ratios, whole[pipeline[0].get_support()], atol=1)
    model = MultiviewCCA(1, views={"a": slice(10), "b": slice(10, 20)})
    by_view = bootstrap(model, X, y, 49, 0).x_weight_ratios
    assert list(by_view) == ["a", "b"]
    assert all(abs(view[:2]).min() > 3 > np.median(abs(view[2:])) for view in by_view.values())


def test_summary_takes_given_permutations():
    X, y = pair(60, 3, [0.4])
    orders, model = np.random.default_rng(0).random((29, 60)).argsort(), CanonicalRidge(2)
    expected = permutation_test(model, X, y, permutations=orders).p_value
    assert_allclose(summary(model, X, y, permutations=orders, verbose=0).p_value, expected)


def test_importances_of_one_response_are_its_absolute_correlations():
    X, y = planted()
    r = abs(np.corrcoef(X.T, y)[-1, :-1])
    assert_allclose(CanonicalRidge().fit(X, y).feature_importances_, r / np.sqrt(np.mean(r**2)))
