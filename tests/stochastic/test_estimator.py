from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression

from skcca import CanonicalRidge, StochasticRiemannianCCA
from skcca.datasets import (
    fetch_split_images,
    load_split_digits,
    make_paired_views,
    stream_paired_views,
)
from skcca.metrics import proportion_of_correlation_captured as pcc

from ..helpers import (
    allocating_less_than,
    column_correlations,
    equation_2,
    largest_angle,
    stream,
    unsettled_is_expected,
)

SOLVERS = ["preconditioned", "rsg+"]


@pytest.fixture(scope="module")
def long_views():
    return make_paired_views(30_000, 50, 40, kind="exact", random_state=0)


@pytest.mark.parametrize(("k1", "k2"), [(0, 0), (300, 0), (50, 2000), (1e9, 1e9)])
def test_fit_converges_to_equation_2(k1, k2):
    X, y = make_paired_views(1500, 60, 45, random_state=1)
    model = StochasticRiemannianCCA(3, k1=k1, k2=k2, tol=1e-12, max_iter=100, random_state=0).fit(
        X, y
    )
    assert largest_angle(model.x_weights_, equation_2(X, y, k1, k2)[1][:, :3]) < 1e-4
    assert np.all(np.diff(model.objective_history_[1:]) > -1e-12)
    assert len(model.objective_history_) == model.n_iter_


@pytest.mark.parametrize("ridges", [(0, 0), (2e4, 2e4), (np.inf, np.inf), (np.inf, 0)])
@pytest.mark.parametrize("scale", [False, True])
def test_one_pass_approaches_the_exact_model(long_views, ridges, scale):
    X, y = long_views
    settings = {"k1": ridges[0], "k2": ridges[1], "scale": scale}
    model = stream(StochasticRiemannianCCA(2, random_state=0, **settings), X, y, 1000)
    exact = CanonicalRidge(2, **settings).fit(X, y)
    assert np.all(abs(column_correlations(model.transform(X), exact.transform(X))) > 0.97)
    assert_allclose(model.transform(X).std(axis=0), 1, atol=0.03)
    # A finite ridge fades as rows come, so the stream trails a moving target.
    lag = 0.1 if 0 < ridges[0] < np.inf else 0.02
    assert_allclose(model.canonical_correlations_, exact.canonical_correlations_, atol=lag)
    assert_allclose(abs(model.x_loadings_), abs(exact.x_loadings_), atol=0.06 + lag)


@pytest.mark.parametrize("solver", SOLVERS)
def test_attributes_after_fit_are_exact_on_the_training_rows(solver):
    X, y = load_split_digits()
    model = StochasticRiemannianCCA(3, k1=0, k2=0, solver=solver, random_state=0).fit(X, y)
    x_scores, y_scores = model.transform(X, y)
    assert_allclose(np.cov(x_scores.T), np.eye(3), atol=1e-8)
    assert_allclose(model.canonical_correlations_, column_correlations(x_scores, y_scores))
    assert_allclose(model.x_loadings_[5], [np.corrcoef(X[:, 5], s)[0, 1] for s in x_scores.T])
    assert_allclose(
        model.predict(X), LinearRegression().fit(x_scores, y).predict(x_scores), atol=1e-9
    )
    assert_allclose(model.x_mean_, X.mean(axis=0))
    assert model.n_samples_seen_ == len(X)


@pytest.mark.parametrize("solver", SOLVERS)
@unsettled_is_expected
def test_result_does_not_depend_on_how_the_stream_is_cut(long_views, solver):
    X, y = (view[:3000] for view in long_views)
    a, b = (
        stream(StochasticRiemannianCCA(solver=solver, random_state=0), X, y, size)
        for size in (7, 3000)
    )
    assert_array_equal(a.x_weights_, b.x_weights_)


def test_rows_that_wait_for_a_block_count(long_views):
    X, y = long_views
    model = StochasticRiemannianCCA(random_state=0).partial_fit(X[:515], y[:515])
    assert_allclose(model.x_mean_, X[:515].mean(axis=0))


@unsettled_is_expected
@pytest.mark.slow
def test_gap_to_the_optimum_falls_about_as_one_over_t():
    X, y, best = make_paired_views(
        128_000, 100, 100, kind="planted", return_correlations=True, random_state=0
    )
    model, gaps = StochasticRiemannianCCA(4, random_state=0), []
    optimum = CanonicalRidge(4, k1=0, k2=0).fit(X, y).score(X, y)
    for start, stop in ((0, 8000), (8000, 128_000)):
        gaps.append(optimum - model.partial_fit(X[start:stop], y[start:stop]).score(X, y))
    assert optimum == pytest.approx(best.sum(), abs=0.02)
    assert 0 < gaps[1] < gaps[0] / 12


@pytest.mark.slow
@pytest.mark.parametrize(("width", "megabytes"), [(3000, 360), (8200, 110)])
def test_wide_planted_stream_finds_the_signals_in_bounded_memory(width, megabytes):
    """The narrower one holds a long block, from which it takes its principal directions."""
    batches = stream_paired_views(None, width, width, kind="planted", random_state=0)
    model = StochasticRiemannianCCA(4, random_state=0)
    with allocating_less_than(megabytes):
        for X, y in islice(batches, width // 50):
            model.partial_fit(X, y)
    X, y = map(np.vstack, zip(*islice(batches, 15), strict=True))
    assert model.score(X, y) > 2.65


def test_very_wide_sparse_views_stay_sparse():
    rng = np.random.default_rng(0)
    topic = rng.integers(2, size=3000)
    columns = np.column_stack([rng.integers(2, 2**16, (3000, 10)), topic])
    indptr = np.arange(0, columns.size + 1, 11)
    X = sparse.csr_array((np.ones(columns.size), columns.ravel(), indptr), shape=(3000, 2**16))
    y = np.column_stack([topic, np.zeros(3000)]) + 0.1 * rng.standard_normal((3000, 2))
    with allocating_less_than(200):
        model = stream(StochasticRiemannianCCA(1, k1=100, random_state=0), X[:2500], y[:2500], 500)
        assert model.score(X[2500:], y[2500:]) > 0.9


def test_half_life_follows_a_change():
    old = make_paired_views(20_000, 12, 12, correlations=(0.9,), random_state=0)
    new = make_paired_views(6000, 12, 12, correlations=(0.9,), random_state=1)
    X, y = map(np.vstack, zip(old, new, strict=True))
    for fit in (stream, StochasticRiemannianCCA.fit):
        assert (
            fit(StochasticRiemannianCCA(1, half_life=500, random_state=0), X, y).score(*new) > 0.87
        )
    assert StochasticRiemannianCCA(1, random_state=0).fit(X, y).score(*new) < 0.6


def test_weights_choose_between_two_populations():
    a = make_paired_views(8000, 12, 12, correlations=(0.9,), random_state=0)
    b = make_paired_views(8000, 12, 12, correlations=(0.9,), random_state=1)
    order = np.random.default_rng(0).permutation(16_000)
    X, y = (np.vstack(pair)[order] for pair in zip(a, b, strict=True))
    weights = np.where(order < 8000, 1.0, 1e-3)
    model = stream(StochasticRiemannianCCA(1, random_state=0), X, y, sample_weight=weights)
    assert model.score(*a) > 0.89


def test_stream_recovers_from_a_constant_start_and_sorted_classes():
    X, _, labels = load_split_digits(return_labels=True)
    order = np.tile(np.argsort(labels, kind="stable"), 16)
    order = np.concatenate([np.zeros(700, dtype=int), order])
    model = StochasticRiemannianCCA(4, random_state=0)
    assert pcc(stream(model, X[order], labels[order], classes=range(10)), X, labels) > 0.95


def test_partial_fit_continues_from_fit(long_views):
    X, y = long_views
    model = StochasticRiemannianCCA(4, random_state=0).fit(X[:3000], y[:3000])
    before = pcc(model, X, y)
    assert pcc(stream(model, X[3000:], y[3000:], 1000), X, y) > max(before, 0.997)


@pytest.mark.parametrize("batch_size", [1, 10, 5000])
def test_any_batch_size_learns(batch_size):
    X, y = make_paired_views(3000, 8, 8, correlations=(0.9, 0.7), random_state=0)
    model = StochasticRiemannianCCA(batch_size=batch_size, random_state=0).partial_fit(X, y)
    assert pcc(model, X, y) > 0.97


def test_fit_warns_and_reports_progress(capsys):
    views = make_paired_views(400, 40, 30, random_state=0)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = StochasticRiemannianCCA(2, metric_rank=0, max_iter=2, verbose=1).fit(*views)
    assert model.n_iter_ == 2
    assert capsys.readouterr().out.count("objective") == 2


@pytest.mark.parametrize(
    ("solver", "k", "target"), [("preconditioned", 4, 0.995), ("rsg+", 4, 0.71)]
)
@pytest.mark.slow
def test_one_pass_over_split_mnist(data_file, solver, k, target):
    data_file("mnist.npz")
    X, y = fetch_split_images("mnist")
    assert (
        pcc(stream(StochasticRiemannianCCA(k, solver=solver, random_state=0), X, y), X, y) > target
    )


@pytest.mark.parametrize("unit", [1.0, 1e-30, 1e30])
def test_large_blocks_keep_exact_means_and_rank_in_any_unit(unit):
    """Blocks of this size are multiplied in single precision, where their values allow."""
    signals, y = make_paired_views(12_000, 3, 400, correlations=(0.9, 0.8), random_state=0)
    X = unit * (signals @ np.random.default_rng(0).standard_normal((3, 400)) + 1e6)
    model = stream(StochasticRiemannianCCA(4, random_state=0), X, y)
    with pytest.warns(UserWarning, match=r"rank of the data \(3\)"):
        assert_allclose(model.x_mean_, X.mean(axis=0), rtol=1e-13)
    assert model.score(X, y) > 1.65


def test_reported_correlations_track_held_out_ones():
    X, y = make_paired_views(60_000, 200, 200, kind="planted", random_state=0)
    model = stream(StochasticRiemannianCCA(4, random_state=0), X[:20_000], y[:20_000])
    held_out = column_correlations(*model.transform(X[20_000:], y[20_000:]))
    assert_allclose(model.canonical_correlations_, held_out, atol=0.02)
