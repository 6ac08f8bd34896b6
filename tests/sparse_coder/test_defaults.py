"""The sparse coder with its defaults, on awkward tables and streams."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcca import SparseCovarianceCoder

from ..helpers import blobs, state_of, stream

SOLVERS = pytest.mark.parametrize("solver", ["online", "gradient"])


def coder(*arguments, **params):
    return SparseCovarianceCoder(*arguments, random_state=0, **params)


def feature_accuracy(model, X, y, n_train):
    """Judge the codes themselves, which ``predict`` may set aside."""
    codes, classifier = model.transform(X), make_pipeline(StandardScaler(), LogisticRegression())
    return classifier.fit(codes[:n_train], y[:n_train]).score(codes[n_train:], y[n_train:])


@pytest.mark.parametrize(("n_classes", "n_atoms"), [(2, 32), (30, 90), (250, 600), (620, 620)])
def test_the_number_of_atoms_follows_the_classes(n_classes, n_atoms):
    y = np.arange(620) % n_classes
    X = np.random.default_rng(0).standard_normal((620, 20))
    assert coder(target_type="labels").partial_fit(X, y).n_components_ == n_atoms


def test_a_wide_y_that_is_not_one_hot_keeps_32_atoms():
    X, y = np.random.default_rng(0).standard_normal((2, 60, 40))
    assert coder().partial_fit(X, y).n_components_ == 32


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("noise", ["full", "low_rank", "diagonal"])
@SOLVERS
def test_results_do_not_depend_on_units(solver, noise, labelled):
    X, y = blobs(400, 8, 3)
    X[:, :2] *= X[:, 2:4] > 1
    units = np.geomspace(1e-8, 1e8, 8)
    y, other = (y, y) if labelled else (np.sin(X[:, 2:5]), np.sin(X[:, 2:5]) * [1e-5, 1, 1e5])
    plain = coder(
        6, solver=solver, noise=noise, tol=0.1, target_type="labels" if labelled else "auto"
    ).fit(X, y)
    scaled = coder(
        6, solver=solver, noise=noise, tol=0.1, target_type="labels" if labelled else "auto"
    ).fit(X * units, other)
    assert_allclose(scaled.transform(X * units), plain.transform(X), atol=1e-4)
    assert_allclose(scaled.feature_importances_, plain.feature_importances_, atol=1e-4)
    if labelled:
        assert_allclose(scaled.predict_proba(X * units), plain.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("container", [pd.DataFrame, sparse.csr_array])
@pytest.mark.parametrize(("row", "streaming"), [(5, False), (5, True), (2700, True)])
def test_an_outlying_cell_in_the_one_column_that_matters_is_clipped(row, streaming, container):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=3500)
    X = rng.standard_normal((3500, 4)) + np.outer(y, [0, 0, 6, 0])
    X[row, 2] = 1e9
    given, model = container(X[:3000]), coder(target_type="labels")
    with pytest.warns(UserWarning, match=r"X has outliers.*1 column.*2, for one"):
        (model.partial_fit if streaming else model.fit)(given, y[:3000]).transform(X)
    assert feature_accuracy(model, X, y, 3000) > 0.98
    assert np.mean(model.predict(X[3000:]) == y[3000:]) > 0.98
    assert X[row, 2] == 1e9


def test_an_outlying_cell_in_y_is_clipped():
    X = np.random.default_rng(0).standard_normal((400, 3))
    y = X[:, :2].copy()
    y[0, 1] = -1e9
    with pytest.warns(UserWarning, match="y has outliers"):
        assert abs(coder().fit(X, y).predict(X) - X[:, :2]).mean() < 0.25


@SOLVERS
def test_a_stream_sorted_by_class_gives_every_class_atoms(solver):
    X, y = blobs(13_000, 20, 5)
    order = np.argsort(y[:12_000], kind="stable")  # the first block has only one class
    model = stream(coder(10, solver=solver), X[order], y[order], 500, classes=np.unique(y))
    assert np.bincount(model.y_components_.argmax(axis=1), minlength=5).min() >= 1
    assert feature_accuracy(model, X, y, 12_000) > 0.95
    assert np.mean(model.predict(X[12_000:]) == y[12_000:]) > 0.97
    assert len(state_of(model)) < 0.4 * X.nbytes


def test_a_rare_class_that_comes_last_gets_its_share_of_the_atoms():
    X, y = blobs(8000, 20, 4)
    late = np.flatnonzero(y == "3")[:60]
    order = np.append(np.flatnonzero(y != "3"), late)
    model = stream(coder(12), X[order], y[order], 500, classes=np.unique(y))
    assert np.sum(model.y_components_.argmax(axis=1) == 3) == 3
    assert np.mean(model.predict(X[y == "3"]) == "3") > 0.9


def test_a_sorted_stream_resumes_from_a_pickle_bit_for_bit():
    X, y = blobs(5000, 6, 4)
    X, y = X[y.argsort()], np.sort(y)
    model = stream(coder(8, target_type="labels"), X[:3300], y[:3300], 700, classes=np.unique(y))
    model.predict(X)
    resumed = pickle.loads(pickle.dumps(model)).partial_fit(X[3300:], y[3300:])
    whole = coder(8, target_type="labels").partial_fit(X, y)
    assert_array_equal(resumed.predict_proba(X), whole.predict_proba(X))


@pytest.mark.parametrize("target_type", ["labels", "continuous"])
def test_a_y_that_changes_only_between_blocks_gives_a_model(target_type):
    y = np.repeat([0, 1, 0, 1], [2048, 512, 512, 512])
    X = np.random.default_rng(0).standard_normal((len(y), 3)) + 5 * y[:, None]
    model = coder(target_type=target_type).partial_fit(X, y)
    assert np.mean(np.round(model.predict(X)) == y) > 0.9


@pytest.mark.parametrize(
    "table",
    [
        datasets.load_iris(return_X_y=True),
        datasets.load_wine(return_X_y=True),
        datasets.load_breast_cancer(return_X_y=True),
        blobs(300, 30, 4, noise=3.0),
        blobs(90, 300, 3, noise=4.0),
    ],
    ids=["iris", "wine", "cancer", "noisy", "wide"],
)
@pytest.mark.slow
def test_small_tables_settle_soon_and_are_predicted_as_well_as_by_shrinkage_lda(table):
    folds = StratifiedKFold(4, shuffle=True, random_state=0)
    found, peer = (
        cross_val_score(model, *table, cv=folds, scoring="accuracy").mean()
        for model in (
            coder(max_iter=70, target_type="labels"),
            LinearDiscriminantAnalysis("lsqr", shrinkage="auto"),
        )
    )
    assert found > peer - 0.015


def test_class_atoms_gather_no_common_part_on_a_wide_table():
    X, y = blobs(260, 150, 3, noise=2.5)
    assert feature_accuracy(coder(6).fit(X[:60], y[:60]), X, y, 60) > 0.93


@pytest.mark.parametrize("n_rows", [400, 6000])
@pytest.mark.parametrize("way", ["fit", "stream", "sorted"])
def test_the_codes_take_over_where_no_line_parts_the_classes(way, n_rows):
    X, y = datasets.make_circles(n_rows, noise=0.1, factor=0.4, random_state=0)
    order = np.argsort(y) if way == "sorted" else slice(None)
    model = (
        coder(target_type="labels").fit(X, y)
        if way == "fit"
        else coder(target_type="labels").partial_fit(X[order], y[order])
    )
    assert model.readout_weights_["codes"] > 0
    assert np.mean(model.predict(X) == y) > 0.93


def test_probabilities_are_tempered_where_the_training_rows_flatter():
    X, y = blobs(1200, 300, 3, noise=8.0)
    model, peer = (
        coder(target_type="labels").fit(X[:200], y[:200]),
        LinearDiscriminantAnalysis("lsqr", "auto"),
    )
    found, plain = (m.predict_proba(X[200:]) for m in (model, peer.fit(X[:200], y[:200])))
    assert log_loss(y[200:], found) < 0.9 * log_loss(y[200:], plain)


def test_the_label_contrast_helps_codes_from_x_alone_and_can_be_switched_off():
    X, y = datasets.load_digits(return_X_y=True)
    models = (coder(20, noise="diagonal", label_contrast=flag).fit(X, y) for flag in (True, False))
    on, off = (np.mean((m.transform(X) @ m.y_components_).argmax(axis=1) != y) for m in models)
    assert on < 0.85 * off


@pytest.mark.parametrize(("solver", "labelled"), [("gradient", True), ("online", False)])
def test_the_label_contrast_concerns_only_labels_and_the_online_solver(solver, labelled):
    X, y = blobs(300, 5, 3)
    models = (coder(4, solver=solver, label_contrast=flag) for flag in (True, False))
    assert_array_equal(*(m.fit(X, y if labelled else X**2).transform(X) for m in models))
    with pytest.raises((TypeError, ValueError), match="label_contrast"):
        coder(label_contrast="no").fit(X, y)


@pytest.mark.slow
def test_the_papers_prior_leaves_no_atom_idle():
    X, y = datasets.load_digits(return_X_y=True)
    X = np.tile(X, 3)  # most directions now have no variance
    codes = coder(100, solver="gradient", tol=0.01).fit(X, y).encode_pairs(X, y)
    assert np.quantile((codes**2).mean(axis=0), 0.1) > 0.2


def linear_rows(n_rows, width=10):
    X = np.random.default_rng(0).normal(size=(n_rows, width + 1))
    return X[:, 1:], X[:, :5].sum(axis=1)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_codes_keep_a_strong_signal_of_a_wide_view(method):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(500, 2))
    X, y = (z @ rng.normal(size=(2, width)) + rng.normal(size=(500, width)) for width in (500, 4))
    best = LinearRegression().fit(z, y).predict(z[100:])
    model = getattr(coder(), method)(X[:100], y[:100])
    assert (
        model.score(X[100:], y[100:])
        > r2_score(y[100:], best, multioutput="variance_weighted") - 0.2
    )
    assert r2_score(y[100:], model.predict(X[100:])) > r2_score(y[100:], best) - 0.06


def test_a_weak_linear_signal_is_predicted_as_by_least_squares():
    X, y = linear_rows(3000)
    y += 4 * np.random.default_rng(1).normal(size=3000)
    ours, best = (
        m.fit(X[:1000], y[:1000]).predict(X[1000:]) for m in (coder(), LinearRegression())
    )
    assert r2_score(y[1000:], ours) > r2_score(y[1000:], best) - 0.02


def test_the_codes_take_over_a_regression_that_is_not_linear():
    X = np.random.default_rng(0).normal(size=(3000, 3))
    model = coder().fit(X[:2000], abs(X[:2000, 0]))
    assert r2_score(abs(X[2000:, 0]), model.predict(X[2000:])) > 0.6


@pytest.mark.parametrize("key", ["y", "X"])
def test_the_codes_of_a_sorted_stream_serve_all_of_it(key):
    X, y = linear_rows(9000)
    order = np.argsort((y if key == "y" else X[:, 0])[:8000])
    found, shuffled = (
        stream(coder(), X[rows], y[rows], 500).score(X[8000:], y[8000:])
        for rows in (order, slice(8000))
    )
    assert found > shuffled - 0.12


@pytest.mark.parametrize("labelled", [False, True])
def test_a_tiny_first_fit_is_started_afresh_with_the_later_rows(labelled):
    X, y = blobs(5000, 30, 6, noise=2.0) if labelled else linear_rows(5000)
    later = stream(coder().fit(X[:25], y[:25]), X[25:4000], y[25:4000], 500)
    fresh = stream(coder(), X[:4000], y[:4000], 500)
    assert later.score(X[4000:], y[4000:]) > fresh.score(X[4000:], y[4000:]) - 0.02
    assert_allclose(later.x_mean_, fresh.x_mean_)


def test_rare_events_are_not_clipped():
    X, y = linear_rows(3000)
    X[::100, 0] += np.linspace(100, 500, 30)
    y[::100] += np.linspace(100, 500, 30)
    assert r2_score(y[2000:], coder().fit(X[:2000], y[:2000]).predict(X[2000:])) > 0.95
