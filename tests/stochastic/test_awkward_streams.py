"""One pass with default settings, on signals that are hard to see and rows that mislead."""

import pickle
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from skcca import CanonicalRidge, StochasticRiemannianCCA
from skcca.metrics import proportion_of_correlation_captured as pcc

from ..estimators import STOCHASTIC, each
from ..helpers import allocating_less_than, column_correlations, unsettled_is_expected, word_pairs
from .populations import Population, streamed


@pytest.mark.parametrize(
    ("n_rows", "width", "spread", "rho", "least"),
    [
        (20_000, 100, 25, (0.9, 0.8), 0.99),
        (20_000, 200, 1e6, (0.9, 0.8), 0.98),
        (1500, 100, 25, (0.9, 0.8), 0.95),
        (150_000, 40, 1, (0.15, 0.12), 0.95),
    ],
    ids=["quiet", "very quiet", "short", "weak"],
)
def test_the_signal_is_found(n_rows, width, spread, rho, least):
    population = Population(width, spread, rho)
    assert population.captured(streamed(*population.sample(n_rows))) > least


@unsettled_is_expected
def test_a_quiet_signal_needs_the_full_metric():
    population = Population(100, 1e4)
    X, y = population.sample(10_000)
    low, full = (population.captured(streamed(X, y, metric_rank=rank)) for rank in (5, 100))
    assert low < 0.5 < 0.98 < full
    assert_array_equal(streamed(X, y, metric_rank=999).x_weights_, streamed(X, y).x_weights_)


@unsettled_is_expected
def test_step_size_sets_the_pace_of_a_weak_signal():
    population = Population(100, 1, (0.3, 0.25))
    X, y = population.sample(30_000)
    slow, usual = (
        population.captured(streamed(X, y, step_size=size, metric_rank=0)) for size in (0.1, 1)
    )
    assert slow < 0.8 < 0.9 < usual


@unsettled_is_expected
def test_rows_that_are_large_in_both_views_make_no_pairs_of_their_own():
    population = Population(100, 100, (0.4, 0.3))
    assert population.captured(streamed(*population.sample(30_000, tails=4))) > 0.85


def test_skewed_columns_lose_no_rows():
    X, y = (np.exp(view) for view in Population(50).sample(20_000))
    model = streamed(X, y)
    assert model.n_outliers_ <= 1
    assert pcc(model, X, y) > 0.97


@pytest.mark.parametrize("row", [0, 100, 4000, 7999])
@pytest.mark.parametrize("cells", [slice(None), 3], ids=["row", "cell"])
@pytest.mark.parametrize("side", [0, 1])
def test_an_outlying_row_does_no_harm(row, cells, side):
    population = Population(20)
    views = population.sample(8000)
    views[side][row, cells] = 1e4 * (1 + abs(views[side][row, cells]))
    model = streamed(*views)
    assert model.n_outliers_ == 1 and model.n_samples_seen_ == 8000
    assert_allclose(model.x_mean_, np.delete(views[0], row, axis=0).mean(axis=0), atol=2e-3)
    assert population.captured(model) > 0.99
    assert_allclose(model.canonical_correlations_, population.correlations(model), atol=0.02)


@unsettled_is_expected
@each(STOCHASTIC)
def test_outlying_rows_of_different_kinds_do_no_harm(name):
    population = Population(4)
    X, y = population.sample(10_000)
    X[[1005, 3005, 5005, 7005], [0, 1, 2, 3]] = -9999
    model = streamed(X, y, solver=name)
    assert population.captured(model) > 0.98 and model.n_outliers_ == 4
    kept = streamed(X, y, solver=name, drop_outliers=False)
    assert kept.n_outliers_ == 0
    assert_allclose(kept.x_mean_, X.mean(axis=0))


@pytest.mark.parametrize(("period", "first", "most_shrunk"), [(13, 0, 0), (700, 300, 8)])
@unsettled_is_expected
def test_a_kind_of_outlier_that_recurs_is_data(period, first, most_shrunk):
    X, y = Population(10).sample(12_000)
    X[first::period, 3] += 600
    y[first::period, 9] += 1700
    model, exact = streamed(X, y, 3), CanonicalRidge(3, k1=0, k2=0).fit(X, y)
    assert model.n_outliers_ <= most_shrunk
    assert model.score(X, y) > 0.97 * exact.score(X, y)


def test_an_outlying_row_that_waits_alone_does_no_harm():
    X, y = Population(6).sample(4096)
    model = streamed(X, y, batch_size=256)
    before = model.transform(X)
    after = model.partial_fit(1e5 * X[:1], y[:1]).transform(X)
    assert model.n_outliers_ == 1 and column_correlations(before, after).min() > 0.999


@pytest.mark.parametrize("row", [50, 5000])
@pytest.mark.parametrize("store", [sparse.csr_array, sparse.csr_array.toarray])
@unsettled_is_expected
def test_an_outlying_row_of_rare_columns_is_found(row, store):
    X, y = word_pairs(6000, 400, skew=0)
    spoilt = sparse.diags_array(np.where(np.arange(6000) == row, 1e5, 1.0)) @ X
    assert streamed(store(spoilt), y).n_outliers_ == 1
    assert streamed(store(X), y).n_outliers_ == 0


def test_several_passes_keep_an_outlying_row():
    X, y = Population(10).sample(3000)
    X[2000] *= 1e3
    model = StochasticRiemannianCCA(2, k1=0, k2=0, max_iter=100, random_state=0).fit(X, y)
    exact = CanonicalRidge(2, k1=0, k2=0).fit(X, y)
    assert model.n_outliers_ == 0
    assert_allclose(model.canonical_correlations_, exact.canonical_correlations_, atol=1e-4)


def test_a_change_of_scale_is_no_outlier():
    population = Population(10)
    X, y = population.sample(12_000)
    X[6000:] *= 1e3
    model = streamed(X, y, batch_size=500, half_life=1000)
    assert model.n_outliers_ == 0 and population.captured(model) > 0.99


def test_rare_one_hot_columns_do_not_hide_the_signal():
    population = Population(20, 25)
    X, y = population.sample(20_000)
    rare = np.zeros((20_000, 100))
    rare[population.rng.choice(20_000, 100, replace=False), np.arange(100)] = 1
    model = streamed(np.c_[X, rare], np.c_[y, rare])
    new = (np.c_[view, np.zeros((5000, 100))] for view in population.sample(5000))
    assert model.n_outliers_ == 0
    assert model.score(*new) == pytest.approx(1.7, abs=0.03)


@pytest.mark.parametrize("n_classes", [3, 12])
def test_labels_that_arrive_sorted(n_classes):
    rng = np.random.default_rng(0)
    labels = np.sort(rng.integers(n_classes, size=20_000))
    X = rng.standard_normal((n_classes, 30))[labels] + rng.standard_normal((20_000, 30))
    model = streamed(X, labels, classes=range(n_classes))
    with pytest.warns(ConvergenceWarning, match="sorted") if n_classes > 3 else nullcontext():
        assert pcc(model, X, labels) > 0.98
    found = column_correlations(*model.transform(X, labels))
    assert_allclose(model.canonical_correlations_, found, atol=0.03)


@unsettled_is_expected
def test_unused_columns_cost_a_sparse_stream_nothing():
    views = word_pairs(4000, 3000)
    wide = [sparse.csr_array((v.data, v.indices * 80, v.indptr), (4000, 2**18)) for v in views]
    with allocating_less_than(120):  # one matrix of weights for every column would take 59 MB
        scores = streamed(*wide, 16, k1=10, k2=10, batch_size=1000).transform(wide[0])
    narrow = streamed(*views, 16, k1=10, k2=10, batch_size=1000)
    assert pcc_of_scores(scores, narrow.transform(views[0])) > 0.95


@unsettled_is_expected
@pytest.mark.parametrize("model", [CanonicalRidge, StochasticRiemannianCCA])
def test_a_sparse_stream_that_forgets_stops_growing(model):
    rng, sizes = np.random.default_rng(0), []
    model = model(2, k1=1, k2=1, half_life=500)
    for step in range(1, 181):  # 100 words are in use, and 20 are new in each batch
        parts = np.ones(8000), rng.integers(0, 100, 8000) + 20 * step, 8 * np.arange(1001)
        words = sparse.csr_array(parts, shape=(1000, 2**13))
        model.partial_fit(words, words)
        sizes.append(len(pickle.dumps(model)) if step % 60 == 0 else 0)
    assert sizes[179] < 1.3 * max(sizes[:120])


def pcc_of_scores(a, b):
    return np.linalg.svd(np.linalg.qr(a)[0].T @ np.linalg.qr(b)[0], compute_uv=False).mean()


@pytest.mark.parametrize(
    "params", [{"metric_rank": 2**20}, {"n_components": 2**15, "solver": "rsg+"}]
)
def test_a_state_too_large_for_memory_is_refused_at_once(params):
    X = sparse.eye_array(10, 2**20, format="csr")
    for method in ("partial_fit", "fit"):
        model = StochasticRiemannianCCA(**params)
        with pytest.raises(ValueError, match=r"GB of memory.*Lower n_components or metric_rank"):
            getattr(model, method)(X, X)
        assert not hasattr(model, "n_samples_seen_")


@pytest.mark.parametrize("rank", [-1, 2.5, "full", None, True])
def test_a_bad_metric_rank_is_named(rank, views):
    with pytest.raises(ValueError, match="metric_rank"):
        StochasticRiemannianCCA(metric_rank=rank).partial_fit(*views)
