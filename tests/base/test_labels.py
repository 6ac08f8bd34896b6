"""Class labels as the second view: the readout, importances and folds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import load_iris, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.metrics import get_scorer, log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcca import CanonicalRidge, CanonicalRidgeCV
from skcca.pipeline import TwoViewPipeline

from ..estimators import ALL, CODERS, CONVERGENT, LINEAR, PAIRED, STREAMING, each, make
from ..helpers import blobs, split_scores, stream


def lda():
    """This solver divides the covariance by the number of rows in every release."""
    return LinearDiscriminantAnalysis(solver="lsqr")


def trained(name, n_classes, **params):
    """Return an estimator with enough components and training to tell the classes apart."""
    if name == "deep":
        params |= {"learning_rate": 0.01, "n_iter_no_change": 5}
    return make(
        name,
        None if name in (*CODERS, "multiview") else n_classes - 1,
        **params,
        target_type="labels",
    )


@given(seed=st.integers(0, 10**6), n_classes=st.integers(2, 6), width=st.integers(1, 8))
def test_without_a_ridge_the_probabilities_are_those_of_lda(seed, n_classes, width):
    rng = np.random.default_rng(seed)
    y = np.append(np.arange(n_classes), rng.integers(n_classes, size=(60, 2)).min(axis=1))
    X = rng.normal(size=(n_classes, width))[y] + rng.normal(size=(len(y), width))
    weights, units = rng.integers(1, 4, len(y)), 10 ** rng.uniform(-6, 6, width)
    expected = lda().fit(X.repeat(weights, axis=0), y.repeat(weights)).predict_proba(X)
    model = CanonicalRidge(k1=0, k2=0, target_type="labels").fit((X + 100) * units, y, weights)
    assert_allclose(model.predict_proba((X + 100) * units), expected, atol=1e-8)


@pytest.mark.parametrize("n_components", [1, 3])
@each(PAIRED)
def test_the_readout_is_lda_of_the_scores(name, n_components):
    X, y = blobs(400, 6, 4)
    model = (
        make(name, n_components, **({} if name == "deep" else {"k": 200.0, "readout": "training"}))
        .set_params(target_type="labels")
        .fit(X, y)
    )
    scores = model.transform(X)
    expected = lda().fit(scores, y).predict_proba(scores)
    assert_allclose(model.predict_proba(X), expected, atol=0.02 if name == "rsg+" else 1e-6)


def test_the_readout_is_lda_of_the_scores_with_confounds_and_weighted_components():
    X, y = blobs(300, 6, 3)
    model = CanonicalRidge(
        confounds=[0, 3], correlation_power=2.0, k1=np.inf, readout="training", target_type="labels"
    ).fit(X, y)
    scores = model.transform(X)
    assert_allclose(model.predict_proba(X), lda().fit(scores, y).predict_proba(scores), atol=1e-9)


@each(ALL)
def test_a_class_between_two_others_is_predicted(name):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=900)
    X = rng.normal(size=(900, 2)) + np.outer(y, [6, 0])
    assert np.mean(trained(name, 3).fit(X[:600], y[:600]).predict(X[600:]) == y[600:]) > 0.98


@pytest.mark.parametrize("n_classes", [2, 4])
@each(ALL)
def test_the_outputs_agree_with_each_other(name, n_classes):
    X, y = blobs(300, 5, n_classes)
    model = trained(name, n_classes).fit(X, y)
    chances, decisions = model.predict_proba(X), model.decision_function(X)
    assert_array_equal(model.classes_[chances.argmax(axis=1)], model.predict(X))
    assert_allclose(np.exp(model.predict_log_proba(X)), chances)
    if n_classes == 2:
        assert_allclose(special.expit(decisions), chances[:, 1])
    else:
        assert_allclose(special.softmax(decisions, axis=1), chances)
    if name in LINEAR:
        assert_allclose(special.softmax(X @ model.coef_.T + model.intercept_, axis=1), chances)
    assert model.predict_proba(X.astype(np.float32)).dtype == np.float32
    assert_allclose(model.predict_proba(sparse.csr_array(X)), chances, atol=1e-4)


@each(STREAMING)
def test_a_stream_has_the_probabilities_of_lda_and_never_predicts_an_unseen_class(name):
    X, y = blobs(5000, 6, 3, noise=1.5)
    model = stream(trained(name, 3), X[:4000], y[:4000], 250, classes=["0", "1", "2", "unseen"])
    features = X if name in (*CODERS, "multiview") else model.transform(X)
    best = lda().fit(features[:4000], y[:4000]).predict_proba(features[4000:])
    found = model.predict_proba(X[4000:])[:, :3]
    assert log_loss(y[4000:], found) == pytest.approx(log_loss(y[4000:], best), abs=0.01)
    assert model.predict_proba(1e6 * X)[:, 3].max() < 1e-300
    assert np.isfinite(model.decision_function(X)).all()


@each(CONVERGENT)
def test_a_column_that_gives_the_class_away_is_followed(name):
    X, y = blobs(200, 4, 3, noise=5.0)
    X[:, 0] = y.astype(float)
    model = make(name, k=0.0, target_type="labels").fit(X, y)
    assert_allclose(model.predict_proba(X), np.eye(3)[y.astype(int)], atol=1e-9)


@pytest.mark.parametrize(
    "wrap", [lambda m: m, lambda m: make_pipeline(StandardScaler(), m), TwoViewPipeline]
)
@each(ALL)
def test_scorers_of_probabilities_work(name, wrap):
    X, y = blobs(300, 5, 2, noise=2.0)
    model = wrap(trained(name, 2)).fit(X, y)
    chances = model.predict_proba(X)
    assert get_scorer("neg_log_loss")(model, X, y) == pytest.approx(-log_loss(y, chances))
    assert get_scorer("roc_auc")(model, X, y) == pytest.approx(roc_auc_score(y, chances[:, 1]))
    assert roc_auc_score(y, chances[:, 1]) > 0.7


def test_declared_labels_make_a_classifier_for_searches_and_calibration():
    X, y = load_iris(return_X_y=True)
    model = CanonicalRidge(target_type="labels")
    search = GridSearchCV(model, {"k1": [0.1, 1e4]}, scoring="neg_log_loss", cv=3)
    assert cross_val_score(search, X, y, cv=3, scoring="roc_auc_ovr").min() > 0.99
    assert CalibratedClassifierCV(model).fit(X, y).score(X, y) > 0.9


def test_importances_are_the_vip_of_partial_least_squares():
    X, y = load_wine(return_X_y=True)
    weights = PLSRegression(1).fit(X[:, 1:], X[:, 0]).x_weights_[:, 0]
    model = CanonicalRidge(1, k1=np.inf, scale=True).fit(X[:, 1:], X[:, 0])
    assert_allclose(model.feature_importances_, np.sqrt(12) * abs(weights))

    model = CanonicalRidge(2, k1=50, scale=True).fit(X, y)
    explained = (np.corrcoef(model.transform(X).T, np.eye(3)[y].T)[:2, 2:] ** 2).sum(axis=1)
    squares = np.corrcoef(X.T, model.transform_y(y).T)[:13, 13:] ** 2
    expected = 13 * (squares / squares.sum(axis=0)) @ explained / explained.sum()
    assert_allclose(model.feature_importances_**2, expected)


@each(LINEAR + CODERS)
def test_importances_select_the_informative_columns_in_any_units(name):
    X, y = blobs(600, 3, 3, noise=0.5)
    X = np.c_[X, np.random.default_rng(1).normal(size=(600, 5)), np.ones(600)]
    X *= np.geomspace(1e3, 1e-3, 9)
    model, getter = trained(name, 3, scale=True), "feature_importances_"
    found = model.fit(X, y).feature_importances_
    assert np.mean(found**2) == pytest.approx(1) and found[-1] == 0
    for selector in (
        SelectFromModel(model, max_features=2, threshold=0, importance_getter=getter),
        RFE(model, n_features_to_select=2, step=4, importance_getter=getter),
    ):
        assert selector.fit(X, y).get_support(indices=True).max() < 3


@pytest.mark.parametrize("form", [np.asarray, lambda y: y + 0.5])
def test_a_number_of_folds_stratifies_labels(form):
    X, y = load_iris(return_X_y=True)
    model = CanonicalRidgeCV(2, k1s=[1.0], k2s=[1.0], cv=3, target_type="labels").fit(X, form(y))
    expected = cross_val_score(CanonicalRidge(2, k1=1, k2=1), X, y, cv=StratifiedKFold(3))
    assert split_scores(model) == pytest.approx(expected)


def test_more_folds_than_any_class_has_rows_are_not_stratified():
    X, y = blobs(30, 4, 3)
    found, plain = (CanonicalRidgeCV(1, cv=cv).fit(X, y).best_score_ for cv in (30, KFold(30)))
    assert found == plain


@pytest.mark.parametrize(("n_rows", "n_folds"), [(150, 3), (150, 5), (100, 2)])
def test_a_fold_of_one_class_names_stratified_folds(n_rows, n_folds):
    X, y = (part[:n_rows] for part in load_iris(return_X_y=True))
    with pytest.raises(ValueError, match="StratifiedKFold"):
        cross_val_score(CanonicalRidge(1), X, y, cv=n_folds, error_score="raise")


@each(ALL)
def test_rows_of_a_class_that_training_lacked_are_left_out_of_the_score(name):
    X, y = blobs(200, 4, 3)
    model, weights = make(name).fit(X, y), np.linspace(1, 2, 200)
    with pytest.warns(UserWarning, match="leaves out 2 of 200 rows.*'new'"):
        found = model.score(X, np.append(["new"] * 2, y[2:]), weights)
    assert found == pytest.approx(model.score(X[2:], y[2:], weights[2:]))
    with pytest.raises(ValueError, match="only labels that are not among"):
        model.score(X, y.astype(int))


def test_the_built_in_search_leaves_those_rows_out_too():
    X, y = load_iris(return_X_y=True)
    y[0], folds = 7, KFold(5, shuffle=True, random_state=0)
    with pytest.warns(UserWarning, match="leaves out 1 of 30"):
        expected = cross_val_score(CanonicalRidge(2, k1=1, k2=1), X, y, cv=folds)
    model = CanonicalRidgeCV(2, k1s=[1.0], k2s=[1.0], cv=folds).fit(X, y)
    assert split_scores(model) == pytest.approx(expected)


@pytest.mark.parametrize("target_type", ["auto", "labels"])
@pytest.mark.parametrize("classes", [None, [-0.0, 1.0]])
def test_a_class_that_was_rounded_to_zero_has_no_sign(target_type, classes):
    X, y = blobs(60, 4, 2)
    y = np.round(y.astype(int) - 0.1)
    model = CanonicalRidge(target_type=target_type).partial_fit(X, y, classes=classes)
    assert [str(label) for label in model.classes_] == ["0.0", "1.0"]
