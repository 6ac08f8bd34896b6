"""Predictions that allow for overfitting, beside plain baselines."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.metrics import log_loss, r2_score

from skcca import CanonicalRidge, CanonicalRidgeCV, MultiviewCCA, SparseCCA, StochasticRiemannianCCA
from skcca._base.discriminant import Discriminant
from skcca._base.readout import ScoredRows
from skcca._ridge import whitening

from ..estimators import ALL, CODERS, LINEAR, each, make
from ..helpers import blobs, chance_is_expected, stream, unsettled_is_expected, word_pairs

pytestmark = [chance_is_expected, unsettled_is_expected]
AUTO = {"k1": "auto", "k2": "auto"}


def regression(n_rows, width, n_targets, noise=1.0, seed=0):
    """Return training rows, and 1,000 test rows, of a linear map of columns with a few factors."""
    rng, n_all = np.random.default_rng(seed), n_rows + 1000
    X = (
        rng.normal(size=(n_all, width))
        + rng.normal(size=(n_all, 5)) @ rng.normal(size=(5, width)) / 3
    )
    y = X @ rng.normal(size=(width, n_targets)) / width**0.5
    y += noise * rng.normal(size=y.shape)
    return (X[:n_rows], y[:n_rows]), (X[n_rows:], y[n_rows:])


def r2(model, train, test):
    return r2_score(test[1], model.fit(*train).predict(test[0]))


def thirds(width):
    return {f"part{i}": slice(i, width, 3) for i in range(3)}


def test_the_default_grid_reaches_the_ridges_that_spectra_need():
    rng = np.random.default_rng(0)
    X = (
        rng.normal(size=(300, 12))
        * np.geomspace(1, 1e-5, 12)
        @ np.linalg.qr(rng.random((12, 12)))[0]
    )
    y = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[0][:, -1:]
    search = CanonicalRidgeCV(1).fit(X, y)
    assert search.best_score_ > 0.99


@pytest.mark.parametrize("k", [10.0, 300.0])
@pytest.mark.parametrize("n_rows", [40, 150])
def test_the_slope_is_that_of_generalised_cross_validation(n_rows, k):
    X, y = (view - view.mean(axis=0) for view in regression(n_rows, 80, 1)[0])
    hat = X @ np.linalg.solve(X.T @ X + k * np.eye(80), X.T)
    h = np.trace(hat) / (n_rows - 1)
    left_out = (hat @ y - h * y) / (1 - h)
    slope = np.vdot(left_out, y) / np.vdot(left_out, left_out)
    assert_allclose(CanonicalRidge(k1=k).fit(X, y).predict(X), slope * hat @ y, rtol=1e-6)


@pytest.mark.parametrize("name", ["ridge", "probabilistic", "cv", "multiview"])
def test_a_noisy_target_in_large_units_leaves_the_others_alone(name):
    (X, y), (new, expected) = regression(300, 20, 2, noise=0.1)
    noise = 100 * np.random.default_rng(1).normal(size=(300, 10))
    found = make(name, None).fit(X, np.hstack([y, noise])).predict(new)
    assert r2_score(expected, found[:, :2]) > 0.97 and found[:, 2:].std() < 20


def test_the_temperature_is_that_of_the_left_out_rows_with_one_more_of_a_random_class():
    rng = np.random.default_rng(0)
    decisions = 6 * rng.normal(size=(4000, 3))
    classes = (decisions / 4 + rng.gumbel(size=decisions.shape)).argmax(axis=1)
    identity = Discriminant(np.eye(3), np.zeros(3))
    assert ScoredRows(decisions, classes, np.ones(4000)).temperature(identity) == pytest.approx(
        4, 0.05
    )
    separable = ScoredRows(np.eye(3), np.arange(3), np.full(3, 10.0)).temperature(identity)
    assert softmax(np.eye(3)[0] / separable)[0] == pytest.approx(1 - 2 / 3 / 31, 1e-4)


@pytest.mark.parametrize("name", ["ridge", "multiview"])
def test_a_temperature_mends_the_probabilities_of_classes_that_are_not_gaussian(name):
    X, y = load_digits(return_X_y=True)
    fitted, streamed = (
        make(name, None, target_type="labels").fit(X[::2], y[::2]),
        make(name, None, target_type="labels").merge(
            make(name, target_type="labels").fit(X[::2], y[::2])
        ),
    )
    tempered, gaussian = (log_loss(y[1::2], m.predict_proba(X[1::2])) for m in (fitted, streamed))
    assert tempered < 0.9 * gaussian
    assert_array_equal(fitted.predict(X), streamed.predict(X))
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(X), fitted.predict_proba(X))


@pytest.mark.parametrize("noise", [0.3, 1.0, 4.0])
@pytest.mark.parametrize("shape", [(50, 200, 1), (100, 100, 100), (120, 60, 200), (1000, 20, 5)])
@pytest.mark.parametrize("k", ["auto", np.inf])
def test_predictions_are_about_as_good_as_a_tuned_ridge_regression(shape, noise, k):
    data = regression(*shape, noise)
    lenience = 0.05 if k == "auto" or shape[2] >= shape[1] else 0.35  # PLS needs more components
    assert (
        r2(CanonicalRidge(k1=k, k2=k), *data)
        > r2(RidgeCV(np.logspace(-1, 5, 19)), *data) - lenience
    )


@pytest.mark.parametrize(
    "model",
    [
        CanonicalRidge(**AUTO, target_type="labels"),
        CanonicalRidge(3, solver="iterative", **AUTO, target_type="labels"),
        StochasticRiemannianCCA(3, random_state=0, **AUTO, target_type="labels"),
        SparseCCA(n_nonzero_x=60, target_type="labels"),
        MultiviewCCA(views=thirds(300), ridge="auto", target_type="labels"),
    ],
    ids=["dense", "iterative", "stochastic", "sparse", "multiview"],
)
def test_probabilities_of_wide_data_are_honest(model):
    X, labels = blobs(1120, 300, 4, noise=6.0)
    found = model.fit(X[:120], labels[:120]).predict_proba(X[120:])
    right = model.classes_[found.argmax(axis=1)] == labels[120:]
    assert found.max(axis=1).mean() == pytest.approx(right.mean(), abs=0.15)
    training = model.set_params(readout="training").predict_proba(X[120:])
    assert log_loss(labels[120:], found) < 0.85 * log_loss(labels[120:], training)


@each(LINEAR)
def test_the_readout_changes_predictions_alone_and_needs_no_data(name):
    (X, y), (new, _) = regression(60, 25, 3)
    model = make(name, k=20.0).fit(X, y)
    scores, score, corrected = model.transform(new), model.score(X, y), model.predict(new)
    assert_allclose(corrected, new @ model.coef_.T + model.intercept_, atol=1e-9)
    assert_allclose(pickle.loads(pickle.dumps(model.compact())).predict(new), corrected, atol=1e-9)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(new), corrected, atol=1e-8)
    training = model.set_params(readout="training").predict(new)
    assert abs(training - corrected).max() > 0.01
    assert_allclose(model.compact().predict(new), training, atol=1e-9)
    assert_array_equal(model.transform(new), scores)
    assert model.score(X, y) == score
    with pytest.raises(ValueError, match="readout must be"):
        model.set_params(readout="honest").predict(new)


def test_without_a_ridge_the_readout_is_the_textbooks():
    (X, y), (new, _) = regression(60, 25, 3)
    model, labels = CanonicalRidge(k1=0), y.argmax(axis=1)
    assert_allclose(model.fit(X, y).predict(new), LinearRegression().fit(X, y).predict(new))
    expected = LinearDiscriminantAnalysis("lsqr").fit(X, labels).predict_proba(new)
    model.set_params(target_type="labels")
    assert_allclose(model.fit(X, labels).predict_proba(new), expected, atol=1e-9)


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("params", [{}, {"confounds": [0]}, {"half_life": 90}, {"scale": True}])
@pytest.mark.parametrize("name", ["ridge", "iterative", "multiview"])
@pytest.mark.parametrize("width", [20, 150])
def test_fit_a_stream_a_merge_and_repeated_rows_agree(width, name, params, labelled):
    (X, y), (new, _) = regression(100, width, 3)
    y, counts = y.argmax(axis=1) if labelled else y, np.arange(100) % 3 + 1
    views = {"views": {"a": slice(1, 9), "b": slice(9, None)}} if name == "multiview" else {}
    model = make(name, k="auto", **params, **views, target_type="labels" if labelled else "auto")
    others = [
        stream(clone(model), X, y, 30, counts),
        clone(model)
        .fit(X[:40], y[:40], counts[:40])
        .merge(clone(model).fit(X[40:], y[40:], counts[40:])),
    ]
    if "half_life" not in params:
        others.append(clone(model).fit(X.repeat(counts, axis=0), y.repeat(counts, axis=0)))
    method = "predict_proba" if labelled else "predict"
    expected = getattr(model.fit(X, y, counts), method)(new)
    for place, other in enumerate(others):
        assert_allclose(other.transform(new), model.transform(new), atol=1e-6)
        if labelled and width < len(X) and place < 2:  # no rows are left for a temperature
            assert_array_equal(other.predict(new), model.predict(new))
        else:
            assert_allclose(getattr(other, method)(new), expected, atol=1e-6)


def test_hutchinsons_estimate_of_the_leverage_predicts_as_the_exact_one_does(monkeypatch):
    X, y = word_pairs(500, 400)
    model = CanonicalRidge(3, solver="iterative", **AUTO)
    exact = model.fit(X, y).predict(X)
    monkeypatch.setattr(whitening, "_MOST_AXES", 100)
    error = np.linalg.norm(model.fit(X, y).predict(X) - exact) / np.linalg.norm(
        exact - model.y_mean_
    )
    assert 0 < error < 0.02


@pytest.mark.parametrize("ridge", [1.0, "auto"])
@pytest.mark.parametrize(
    ("shape", "lenience"), [((400, 10, 1), 0.02), ((1000, 60, 8), 0.02), ((80, 300, 2), 0.15)]
)
def test_several_views_predict_about_as_well_as_their_columns_together(shape, lenience, ridge):
    data, width = regression(*shape), shape[1]
    views = {"one": [0], "left": slice(1, width // 2), "right": slice(width // 2, None)}
    model = MultiviewCCA(views=views, ridge=ridge)
    assert r2(model, *data) > r2(RidgeCV(np.logspace(-1, 5, 19)), *data) - lenience


def test_several_views_predict_what_their_shared_batch_effect_hides():
    rng = np.random.default_rng(0)
    y, batch = rng.normal(size=(2, 1500, 1))
    X = rng.normal(size=(1500, 12)) + 3 * batch
    X[:, 0] = (y + 3 * batch)[:, 0]  # only the other views tell its two parts apart
    model = MultiviewCCA(1, views={"a": [0], "b": slice(1, 6), "c": slice(6, 12)})
    assert r2(model, (X[:500], y[:500]), (X[500:], y[500:])) > 0.88


def test_a_view_of_one_column_does_not_cap_the_others():
    X, labels = blobs(1200, 21, 8, noise=1.5)
    model = MultiviewCCA(
        views={"a": slice(10), "b": slice(10, 20), "c": [20]}, target_type="labels"
    ).fit(X, labels)
    best = LinearDiscriminantAnalysis().fit(X, labels).score(X, labels)
    assert model.n_components_ == 7 and np.mean(model.predict(X) == labels) > best - 0.02


def test_any_views_that_a_row_has_are_read_and_few_patterns_are_remembered():
    (X, y), (new, _) = regression(3000, 8, 2)
    model = MultiviewCCA(views={f"v{i}": [i] for i in range(8)}).fit(X, y)
    present = np.random.default_rng(0).random(new.shape) < 0.6
    present[:, 0] = True
    found = model.predict(np.where(present, new, np.nan))
    for row in range(5):
        plain = LinearRegression().fit(X[:, present[row]], y)
        assert_allclose(found[row], plain.predict(new[row : row + 1, present[row]])[0], atol=0.1)
    assert len(model._model._maps) <= 32 < len(np.unique(present, axis=0))


@pytest.mark.parametrize("k", [0, 1.0, "auto", np.inf])
def test_vip_above_one_keeps_the_informative_columns_at_any_ridge(k):
    rng, label = np.random.default_rng(0), np.arange(200) % 2
    X = rng.normal(size=(200, 120))
    X[:, :12] = 0.5 * X[:, :12] + (1.5 * label + 0.7 * rng.normal(size=200))[:, None]
    kept = CanonicalRidge(k1=k, scale=True).fit(X, label).feature_importances_ > 1
    assert kept[:12].all() and kept[12:].sum() <= 2


@each(ALL)
def test_dead_columns_get_no_weight_and_small_ones_do(name):
    X, y = regression(300, 10, 3)[0]
    params, nudge = {} if name in CODERS else {"scale": True}, 1e-3 * np.eye(10)
    X[:, 4] *= 1e-12
    plain = make(name, **params).fit(X, y)
    assert (
        name in ("selective", *CODERS)
        or abs(plain.transform(X + nudge[4]) - plain.transform(X)).max() > 0.01
    )
    X[:, 2] *= 1e-32
    model = make(name, **params).fit(X, y)
    assert_allclose(model.transform(X + nudge[2] + nudge[4]), model.transform(X), atol=1e-9)


@pytest.mark.parametrize("n_rows", [40, 110])
def test_a_ridge_that_leaves_no_residual_is_not_taken_for_a_perfect_one(n_rows):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(n_rows + 500, 4))
    X, y = (
        factors @ rng.normal(0, 0.3, (4, d)) + rng.normal(size=(len(factors), d))
        for d in (300, 150)
    )
    ours, theirs = (
        r2_score(y[n_rows:], model.fit(X[:n_rows], y[:n_rows]).predict(X[n_rows:]))
        for model in (CanonicalRidge(), RidgeCV(np.logspace(0, 5, 11)))
    )
    assert ours > theirs - 0.02
