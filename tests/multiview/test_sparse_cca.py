from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning

from skcca import CanonicalRidge, SparseCCA
from skcca._multiview import search
from skcca._multiview.deflation import Deflation
from skcca.datasets import make_paired_views, make_sparse_views

from ..helpers import (
    allocating_less_than,
    blobs,
    equation_2,
    residuals,
    stream,
    three_views,
    word_pairs,
)


def choosing(count, n_components=None, **params):
    return SparseCCA(n_components, n_nonzero_x=count, n_nonzero_y=count, **params)


@pytest.mark.parametrize("autocorrelation", [0.0, 0.8])
def test_a_planted_pair_is_found_among_more_columns_than_rows(autocorrelation):
    X, y = make_sparse_views(2400, autocorrelation=autocorrelation, random_state=11)
    assert choosing(10).fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.86


@pytest.mark.parametrize("seed", range(4))
def test_the_choice_is_the_best_of_all_subsets(seed):
    X, y = make_sparse_views(80, 8, n_nonzero=3, autocorrelation=0.7, random_state=seed)
    pairs = product(combinations(range(8), 3), combinations(range(8), 2))
    best = max(equation_2(X[:, a], y[:, b], 2.0, 2.0)[0][0] for a, b in pairs)
    model = SparseCCA(n_nonzero_x=3, n_nonzero_y=2, k1=2.0, k2=2.0, scale=False).fit(X, y)
    assert model.singular_values_[0] == pytest.approx(best)


def test_a_column_that_only_cancels_noise_is_chosen():
    signal, noise, *rest = np.random.default_rng(0).standard_normal((40, 300))
    weaker = np.array(rest[:20]).T + 0.25 * signal[:, None]
    X, y = np.column_stack([signal + noise, noise, weaker]), signal + 0.1 * rest[-1]
    assert np.flatnonzero(SparseCCA(n_nonzero_x=2).fit(X, y).x_weights_).tolist() == [0, 1]


@settings(max_examples=15)
@given(seed=st.integers(0, 999), counts=st.lists(st.integers(1, 9), min_size=1, max_size=3))
def test_each_component_has_its_count_and_scores_of_unit_variance(seed, counts):
    X, y = make_paired_views(90, 12, 7, random_state=seed)
    model = SparseCCA(n_nonzero_x=counts, n_nonzero_y=counts[::-1]).fit(X, y)
    assert_array_equal(np.count_nonzero(model.x_weights_, axis=0), counts)
    assert_array_equal(np.count_nonzero(model.y_weights_, axis=0), np.minimum(counts[::-1], 7))
    assert_allclose(model.transform(X), (X - X.mean(axis=0)) @ model.x_weights_, atol=1e-12)
    assert_allclose(model.transform(X).std(axis=0, ddof=1), 1)


@pytest.mark.parametrize("count", [None, 6, 99])
@pytest.mark.parametrize("k", [3.0, "auto"])
def test_with_every_column_it_is_canonical_ridge(count, k, views):
    expected = CanonicalRidge(3, k1=k, k2=k, scale="auto" if k == "auto" else True).fit(*views)
    model = choosing(count, 3, k1=k, k2=k).fit(*views)
    for name in ("x_weights_", "y_weights_", "singular_values_", "coef_"):
        assert_allclose(getattr(model, name), getattr(expected, name), atol=1e-12)


def test_a_later_component_does_not_repeat_a_signal_that_many_columns_carry():
    rng = np.random.default_rng(0)
    strong, weak = rng.standard_normal((2, 300, 1))
    X, y = rng.standard_normal((2, 300, 60))
    for view in (X, y):
        view[:, :30] += 3 * strong
        view[:, 30:33] += weak
    model = choosing(3, 2).fit(X, y)
    for weights, scores in zip(
        (model.x_weights_, model.y_weights_), model.transform(X, y), strict=True
    ):
        assert np.flatnonzero(weights[:, 1]).tolist() == [30, 31, 32]
        assert abs(np.corrcoef(scores.T)[0, 1]) < 0.1


def test_later_components_of_real_data_are_nearly_uncorrelated(data_file):
    X, y = (pd.read_csv(data_file(f"nutrimouse_{name}.csv")) for name in ("gene", "lipid"))
    for scores in choosing(5, 3).fit(X, y).transform(X, y):
        assert_allclose(np.corrcoef(scores.T), np.eye(3), atol=0.03)


def test_labels_give_discriminant_analysis_of_the_columns_that_matter():
    X, labels = blobs(300, 4, 3, noise=0.7)
    X = np.hstack([X, np.random.default_rng(1).standard_normal((300, 400))])
    model = SparseCCA(n_nonzero_x=2, readout="training", target_type="labels").fit(X, labels)
    assert model.n_components_ == 2 and np.nonzero(model.x_weights_)[0].max() < 4
    scores = model.transform(X)
    expected = LinearDiscriminantAnalysis().fit(scores, labels).predict_proba(scores)
    assert_allclose(model.predict_proba(X), expected, atol=0.01)


def test_columns_that_only_carry_a_confound_are_not_chosen():
    X, y, u, _ = make_sparse_views(300, 40, n_nonzero=3, return_weights=True, random_state=0)
    batch = np.random.default_rng(0).standard_normal((300, 1))
    X, y = X + 9 * batch * (u == 0), y + 9 * batch
    model = choosing(3, k1=1.0, k2=1.0, confounds=[40]).fit(np.hstack([X, batch]), y)
    expected = choosing(3, k1=1.0, k2=1.0).fit(residuals(X, batch), residuals(y, batch))
    assert_array_equal(model.x_weights_[:40, 0] != 0, u != 0)
    assert_allclose(model.transform(np.hstack([X, batch])), expected.transform(residuals(X, batch)))


def test_streams_shards_and_new_counts_need_no_second_look_at_the_rows():
    X, y = make_sparse_views(150, 200, n_nonzero=3, random_state=0)
    expected = choosing(3, 2).fit(X, y).x_weights_
    streamed = stream(choosing(8, 1), X, y, 7)
    assert np.count_nonzero(streamed.x_weights_) == 8
    streamed.set_params(n_components=2, n_nonzero_x=3, n_nonzero_y=3)
    merged = choosing(3, 2).partial_fit(X[:70], y[:70])
    merged.merge(choosing(3, 2).partial_fit(X[70:], y[70:]))
    for model in (streamed, merged, choosing(3, 2).fit(sparse.csr_array(X), y)):
        assert_allclose(model.x_weights_, expected, atol=1e-9)


def test_few_rows_of_many_columns_take_little_memory():
    X, y = np.random.default_rng(0).standard_normal((2, 60, 20_000))
    y[:, 5] = X[:, 17] + 0.3 * y[:, 5]
    with allocating_less_than(100):
        assert np.flatnonzero(choosing(1).fit(X, y).x_weights_).tolist() == [17]


@pytest.mark.parametrize("scale", ["auto", False])
def test_rare_words_are_avoided(scale):
    X, y = word_pairs(1200, 1500)
    model = choosing(3, scale=scale).fit(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) > 0.4
    rng = np.random.default_rng(0)
    topic, X, y = rng.random((900, 1)) < 0.3, *(1.0 * (rng.random((2, 900, 800)) < 0.003))
    X[:, :4], y[:, :4] = rng.random((2, 900, 4)) < np.where(topic, 0.6, 0.05)
    assert np.flatnonzero(choosing(4, scale=scale).fit(X, y).x_weights_).tolist() == [0, 1, 2, 3]


def test_a_pair_of_rare_columns_in_noise_is_reported():
    rng = np.random.default_rng(1)
    X, y = 1.0 + (rng.random((2, 80, 400)) < 0.015) * rng.integers(1, 30, (2, 80, 400))
    with pytest.warns(UserWarning, match="cannot be told from noise"):
        choosing(3).fit(X, y)


def test_shares_that_sum_to_one_are_not_taken_for_classes():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((40, 50)), rng.dirichlet(np.ones(4), 40)
    X[:, :5] += 8 * y[:, :1]
    as_shares, as_percent = (SparseCCA(1, n_nonzero_x=5).fit(X, unit * y) for unit in (1, 100))
    assert as_shares.k1_ == pytest.approx(as_percent.k1_)


def test_a_perfect_correlation_that_noise_would_give_is_reported():
    X, y = np.random.default_rng(0).standard_normal((2, 30, 300))
    with pytest.warns(UserWarning, match="cannot be told from noise"):
        choosing(10, k1=0.0, k2=0.0).fit(X, y)


def test_a_scan_of_only_some_pairs_is_reported_and_seeded(monkeypatch):
    monkeypatch.setattr(search, "_PAIRS_A_START", 1)
    X, y = np.random.default_rng(0).standard_normal((2, 200, 150))
    with pytest.warns(ConvergenceWarning, match="so wide.*n_init"):
        found = [choosing(1, n_init=1, random_state=s).fit(X, y).x_weights_ for s in (0, 0, 1)]
    assert_array_equal(found[0], found[1])
    assert found[0].argmax() != found[2].argmax()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_nonzero_x": 0}, "n_nonzero_x must be an integer"),
        ({"n_nonzero_y": 0.5}, "n_nonzero_y must be an integer"),
        ({"n_nonzero_x": True}, "n_nonzero_x must be an integer"),
        ({"n_nonzero_x": []}, "n_nonzero_x must be an integer"),
        ({"n_nonzero_x": [2, 2], "n_components": 3}, "2 count.*n_components asks for 3"),
        ({"n_nonzero_x": [2, 2], "n_nonzero_y": [1]}, "n_nonzero_y has 1 count"),
        ({"n_init": 0}, "n_init"),
        ({"random_state": "seed"}, "random_state"),
    ],
)
def test_bad_arguments_are_named(params, message, views):
    for method in ("fit", "partial_fit"):
        with pytest.raises(ValueError, match=message):
            getattr(SparseCCA(**params), method)(*views)


def test_a_later_component_seeks_the_covariance_that_earlier_scores_leave(views):
    centred = [view - view.mean(axis=0) for view in views]
    weights = [np.random.default_rng(0).standard_normal((view.shape[1], 2)) for view in views]
    earlier = Deflation.of(CanonicalRidge().fit(*views)._learned.state.scatter(), weights)
    left, right = earlier.explained(0, 1)
    x, y = (residuals(view, view @ own) for view, own in zip(centred, weights, strict=True))
    assert_allclose(centred[0].T @ centred[1] - left @ right.T, x.T @ y, atol=1e-9)


def test_later_components_of_counts_find_the_markers():
    rng = np.random.default_rng(0)
    is_on = np.arange(30) % 3 == rng.integers(3, size=(1500, 1))

    def counts(width):
        markers = rng.random(is_on.shape) < np.where(is_on, 0.4, 0.03)
        rest = (rng.random((1500, width)) < 0.015) * (1 + rng.poisson(1, (1500, width)))
        return sparse.csr_array(np.hstack([markers, rest]), dtype=float)

    model = SparseCCA(2, n_nonzero_x=10, n_nonzero_y=10, scale=False, n_init=60)
    assert np.count_nonzero(model.fit(counts(900), counts(700)).x_weights_[:30]) >= 18


@pytest.mark.filterwarnings("ignore:.*too many columns")
def test_the_choice_does_not_depend_on_the_order_of_the_columns():
    X, y = np.hsplit(three_views(40, (120, 21)), [120])
    model, found = SparseCCA(n_nonzero_x=10, n_nonzero_y=5), set()
    for seed in range(4):
        order = np.random.default_rng(seed).permutation(120)
        found.add(frozenset(order[model.fit(X[:, order], y).x_weights_[:, 0] != 0]))
    assert len(found) == 1


def test_signatures_of_subtypes_repeat_in_disjoint_halves(data_file):
    table = pd.read_csv(data_file("breast_tcga.csv.gz")).sample(frac=1, random_state=0)
    first, second = (
        SparseCCA(n_nonzero_x=10)
        .fit(half.filter(like="mrna:"), half.subtype)
        .x_weights_.any(axis=1)
        for half in (table[:110], table[110:])
    )
    assert (first & second).sum() >= 10
