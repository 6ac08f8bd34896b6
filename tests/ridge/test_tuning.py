"""The default ridges and units, beside the best ridge in hindsight."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from skcca import CanonicalRidge, CanonicalRidgeCV, MultiviewCCA
from skcca._ridge import tuning
from skcca.datasets import make_paired_views

from ..estimators import each, make
from ..helpers import chance_is_expected, quiet_signal, stream, three_views, word_pairs

TUNED = ["ridge", "iterative", "probabilistic", "multiview", "selective"]


def loud_signal(n_rows, width, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.standard_normal((n_rows, 1))
    return [
        0.5 * signal * rng.standard_normal(width) + rng.standard_normal((n_rows, width))
        for _ in "Xy"
    ]


@pytest.mark.parametrize(
    ("draw", "n_rows", "width"),
    [(quiet_signal, 300, 20), (loud_signal, 60, 28), (loud_signal, 40, 150)],
)
@pytest.mark.parametrize("solver", ["auto", "iterative"])
def test_the_default_is_nearly_the_best_ridge_in_hindsight(solver, draw, n_rows, width):
    X, y = draw(n_rows + 2000, width)
    model = CanonicalRidge(1, solver=solver).fit(X[:n_rows], y[:n_rows])
    found, scores = model.score(X[n_rows:], y[n_rows:]), []
    with warnings.catch_warnings(action="ignore"):
        for k in np.geomspace(1e-7, 100, 10):
            model.set_params(k1=k, k2=k, scale="range", solver="dense")
            scores.append(model.score(X[n_rows:], y[n_rows:]))
    assert found > max(scores) - 0.02


def test_three_views_find_a_signal_of_little_variance():
    (a, b), c = quiet_signal(2400, 15), np.random.default_rng(1).standard_normal((2400, 5))
    X, views = np.hstack([a, b, c]), {"a": slice(15), "b": slice(15, 30), "c": slice(30, 35)}
    scores = MultiviewCCA(1, views=views).fit(X[:400]).transform_views(X[400:])
    assert np.corrcoef(scores["a"].T, scores["b"].T)[0, 1] > 0.85


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", [*TUNED, "search"])
def test_no_columns_unit_matters(name, container, views):
    X, y = (view * (view > 0) for view in views)
    model = CanonicalRidgeCV(2) if name == "search" else make(name)
    x_units, y_units = (10.0 ** np.random.default_rng(0).uniform(-6, 6, d) for d in (6, 5))
    expected = model.fit(X, y).transform(X), model.predict(X)
    model.fit(container(X * x_units), container(y * y_units))
    assert_allclose(model.transform(X * x_units), expected[0], atol=1e-7)
    assert_allclose(model.predict(X * x_units) / y_units, expected[1], atol=1e-7)


@chance_is_expected
@pytest.mark.parametrize("n_rows", [25, 300])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_range_is_the_greatest_value_less_the_least(container, n_rows):
    X, y = (view * (view > -1) for view in loud_signal(n_rows, 14))
    model = stream(CanonicalRidge(1, k1=2, k2=3, scale="range"), container(X), container(y), 7)
    scaled = X / np.ptp(X, axis=0), y / np.ptp(y, axis=0)
    expected = CanonicalRidge(1, k1=2, k2=3).fit(*scaled).transform(scaled[0])
    assert_allclose(model.transform(X), expected, atol=1e-9)


def test_the_ranges_of_sparse_sums_are_those_of_their_rows():
    X, y = word_pairs(30_000, 1000, n_tokens=3, skew=2)
    model = stream(CanonicalRidge(1, k1=2, k2=3, scale="range"), X, y, 7000)
    assert type(model._learned.state.moments).__name__ == "SparseMoments"
    scaled = [
        view @ sparse.diags_array(1 / np.maximum(view.max(axis=0).toarray().ravel(), 1))
        for view in (X, y)
    ]
    expected = CanonicalRidge(1, k1=2, k2=3).fit(*scaled).singular_values_
    assert_allclose(model.singular_values_, expected)


def test_the_chosen_ridges_repeat_the_model_and_a_number_keeps_its_units(views):
    model = CanonicalRidge(2).fit(*views)
    repeated = CanonicalRidge(2, k1=model.k1_, k2=model.k2_, scale="range").fit(*views)
    assert_allclose(repeated.x_weights_, model.x_weights_)
    mixed = CanonicalRidge(2, k1=50).fit(*views)
    repeated.set_params(k1=50, k2=mixed.k2_, scale=(False, "range"))
    assert mixed.k1_ == 50
    assert_allclose(repeated.x_weights_, mixed.x_weights_)
    with pytest.raises(ValueError, match="scale must be True or False, or 'auto', or 'range'"):
        CanonicalRidge(scale="std").fit(*views)


@each(TUNED)
def test_the_unit_of_weights_that_are_no_counts_does_not_matter(name):
    (X, y), weights = loud_signal(80, 12), np.random.default_rng(0).uniform(0.2, 1, 80)
    small, large = (make(name, 1).fit(X, y, unit * weights).predict(X) for unit in (1e-3, 1e3))
    assert_allclose(small, large, atol=0.02)


def test_copies_of_rows_do_not_mislead_a_wide_fit():
    X, y = loud_signal(30, 100)
    once, twice = (CanonicalRidge(1).fit(X.repeat(n, axis=0), y.repeat(n, axis=0)) for n in (1, 2))
    assert twice.k1_ == pytest.approx(2 * once.k1_)
    assert_allclose(twice.predict(X), once.predict(X), atol=1e-9)


def test_a_stream_that_forgets_recovers_from_an_old_extreme():
    X, y = make_paired_views(12_000, 6, 5, correlations=(0.9,), random_state=0)
    spoilt = X.copy()
    spoilt[:100, :3] *= 1e6
    clean, recovered = (
        stream(CanonicalRidge(1, half_life=100), view, y, 500) for view in (X, spoilt)
    )
    assert recovered.score(X, y) > clean.score(X, y) - 0.01


def test_rare_columns_of_both_views_do_not_pair_up():
    X, y = loud_signal(3000, 8)
    without = CanonicalRidge(1).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])
    rare = 1.0 * (np.arange(3000)[:, None] == np.arange(8))
    X, y = np.hstack([X, rare]), np.hstack([y, rare])
    assert CanonicalRidge(1).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > without - 0.02


@pytest.mark.parametrize("n_components", [2, None])
def test_the_tridiagonal_form_gives_the_model_of_the_principal_axes(n_components, monkeypatch):
    X, y = np.hsplit(three_views(300, (40, 30)), [40])
    X = np.hstack([X, X[:, :3], np.ones((300, 1))])
    expected = CanonicalRidge(n_components).fit(X, y)
    monkeypatch.setattr(tuning, "_LARGE", 10)
    found = clone(expected).fit(X, y)
    assert found.k1_ == pytest.approx(expected.k1_) and found.residual_.max() < 1e-6
    assert_allclose(found.x_weights_, expected.x_weights_, atol=1e-8)
    assert_allclose(found.predict(X), expected.predict(X), atol=1e-8)


def test_sparse_views_that_are_too_large_to_decompose_get_their_total_variance(monkeypatch):
    X, y = word_pairs(500, 300)
    monkeypatch.setattr(tuning, "_MOST_AXES", 100)
    dense = X.toarray()[:, X.toarray().any(axis=0)]
    expected = np.sum(dense.var(axis=0, ddof=1) / np.ptp(dense, axis=0) ** 2)
    assert CanonicalRidge(2, solver="iterative").fit(X, y).k1_ == pytest.approx(expected)


@pytest.mark.parametrize("k", ["auto", 1e-3, np.inf])
@pytest.mark.parametrize("shape", [(40, 150), (60, 28)])
def test_shuffled_rows_with_high_correlations_warn_and_paired_ones_do_not(shape, k):
    warned, is_high = [], []
    for seed in range(10):
        X, y = loud_signal(*shape, seed)
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = CanonicalRidge(1, k1=k, k2=k).fit(X, y[::-1])
        warned.append(any("cannot be told from noise" in str(w.message) for w in caught))
        is_high.append(model.canonical_correlations_[0] > 0.5**0.5)
        if k != 1e-3:
            model.fit(X, y)
    assert_array_equal(warned, is_high)


@chance_is_expected
@pytest.mark.parametrize(("width", "n_targets"), [(27, 1), (29, 30)])
def test_as_many_columns_as_rows_do_not_give_a_tiny_ridge_by_chance(width, n_targets):
    worst = 0.0
    for rng in map(np.random.default_rng, range(40)):
        X, y = rng.standard_normal((330, width)), rng.standard_normal((330, n_targets))
        worst = max(worst, np.square(CanonicalRidge().fit(X[:30], y[:30]).predict(X[30:])).mean())
    assert worst < 1.5  # least squares would be off by some 10 times y's variance
