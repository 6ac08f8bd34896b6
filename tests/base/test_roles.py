"""A model classifies only when it is told to, whatever the values in y."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.metrics import r2_score

from skcca import CanonicalRidge, StochasticRiemannianCCA
from skcca._base import readout

from ..estimators import ALL, LINEAR, STREAMING, each, make
from ..helpers import blobs, unsettled_is_expected

RNG = np.random.default_rng(0)
numbers_are_expected = pytest.mark.filterwarnings("ignore:predict returns numbers")


@pytest.mark.parametrize(
    ("y", "is_coded"),
    [
        (np.arange(300) % 30, True),
        (np.arange(300) % 100 + 1.0, True),
        (np.delete(np.arange(400) % 40, np.s_[5::40]), True),
        (RNG.choice([-7, 3, 200], 300), True),
        (RNG.choice([160.0, 175.0, 190.0], 300), False),
        (RNG.integers(18, 80, 300), False),
        (RNG.permutation(300), False),
        (RNG.negative_binomial(0.3, 0.01, 300), False),
        (np.r_[1:15, 14], False),
    ],
)
def test_which_whole_numbers_are_class_codes(y, is_coded):
    X = np.random.default_rng(1).normal(size=(len(y), 3))
    assert hasattr(CanonicalRidge().partial_fit(X, y), "classes_") == is_coded


@pytest.mark.parametrize("form", [str, int, bool, float])
@each(ALL)
def test_an_untold_model_has_no_role_and_no_probabilities(name, form):
    X, y = blobs(200, 4, 2)
    model = make(name, 1)
    for _ in range(2):
        assert not is_classifier(model) and not is_regressor(model)
        with pytest.raises(AttributeError, match='target_type="labels"'):
            model.predict_proba(X)
        assert not hasattr(model, "decision_function")
        model.fit(X, y.astype(int).astype(form))


@each(STREAMING)
@unsettled_is_expected
def test_labels_or_classes_make_a_classifier(name):
    X, y = blobs(400, 4, 2, noise=0.3)
    with pytest.raises(NotFittedError):
        make(name, target_type="labels").predict_proba(X)
    later = make(name, 1).partial_fit(X[:200], y[:200]).partial_fit(X[200:], y[200:], ["0", "1"])
    for model in (make(name, 1, target_type="labels").fit(X, y), later):
        assert is_classifier(model) and hasattr(model, "predict_proba")
        assert name == "deep" or np.mean(model.predict(X) == y) > 0.9


@pytest.mark.parametrize(
    "form", [np.asarray, lambda y: y == "0", lambda y: pd.Categorical(y == "0")]
)
@each(ALL)
def test_predicting_what_is_no_number_names_the_remedy(name, form):
    X, y = blobs(200, 4, 2)
    model = make(name, 1).fit(X, form(y))
    with pytest.raises(ValueError, match='target_type="labels"'):
        model.predict(X)
    assert not hasattr(model, "coef_")


def test_telling_a_fitted_model_to_classify_asks_for_a_new_fit():
    X, y = blobs(200, 4, 3)
    model = CanonicalRidge().fit(X, y.astype(int)).set_params(target_type="labels")
    with pytest.raises(ValueError, match="fit it"):
        model.predict(X)


def test_fractions_are_refused_as_labels(views):
    with pytest.raises(ValueError, match="Unknown label type"):
        CanonicalRidge(target_type="labels").fit(views[0], views[1][:, 0])


@each(ALL)
def test_class_codes_are_predicted_as_numbers_with_a_warning(name):
    X = np.random.default_rng(0).normal(size=(600, 4))
    y = 1000 + 10 * np.digitize(X[:, 0], [-1, 0, 1])
    model = make(name, 1).fit(X, y)
    with pytest.warns(UserWarning, match=r'"labels".*"continuous"'):
        found = model.predict(X)
    assert found.shape == y.shape and found.mean() == pytest.approx(y.mean(), abs=0.1)
    if name in LINEAR:
        assert_allclose(X @ model.coef_ + model.intercept_, found)
        assert name == "rsg+" or r2_score(y, found) > 0.85


@numbers_are_expected
def test_without_a_ridge_those_numbers_are_least_squares(views):
    X, y = views[0], np.digitize(views[1][:, 0], [-1, 0, 1]) ** 2
    expected = LinearRegression().fit(X, y).predict(X)
    assert_allclose(CanonicalRidge(k1=0).fit(X, y).predict(X), expected)
    assert_allclose(CanonicalRidge(k1=0).fit(X, y[:, None]).predict(X), expected[:, None])


@pytest.mark.parametrize(("n_rows", "width", "top"), [(300, 10, 5), (400, 40, 25), (150, 300, 10)])
@pytest.mark.parametrize("name", ["ridge", "multiview"])
@numbers_are_expected
def test_a_rating_is_predicted_as_well_as_by_a_tuned_ridge(name, n_rows, width, top):
    rng = np.random.default_rng(0)
    z = rng.normal(size=n_rows + 2000)
    X = np.outer(z, rng.normal(0, 2 / width**0.5, width)) + rng.normal(size=(len(z), width))
    y = np.clip(np.round(top * (0.5 + 0.2 * z + 0.1 * rng.normal(size=len(z)))), 0, top)
    models = make(name, None), RidgeCV(np.logspace(-2, 5, 15))
    ours, peer = (
        r2_score(y[n_rows:], model.fit(X[:n_rows], y[:n_rows]).predict(X[n_rows:]))
        for model in models
    )
    assert hasattr(models[0], "classes_") and ours > peer - 0.04


def test_a_transformer_fits_and_stores_no_classifier(monkeypatch):
    X, y = blobs(200, 4, 3)
    monkeypatch.setattr(readout, "scored_rows", None)
    monkeypatch.setattr(readout.Stack, "discriminants", None)
    for labels in (y, y.astype(int)):
        model = CanonicalRidge().fit(X, labels)
        assert_array_equal(pickle.loads(pickle.dumps(model)).transform(X), model.transform(X))
    coder = make("online").fit(X, y)._learned.state.state
    assert coder.linear is None and coder.held_out is None


@pytest.mark.parametrize(("y_width", "expected"), [(None, 39), (32, 32), (33, 2)])
@unsettled_is_expected
def test_the_stochastic_default_keeps_every_component_of_a_narrow_y(y_width, expected):
    X, labels = blobs(2000, 50, 40)
    y = labels if y_width is None else X[:, :y_width] + RNG.normal(size=(2000, y_width))
    assert StochasticRiemannianCCA(random_state=0).fit(X, y).n_components_ == expected
