"""Every form of a summary gives the same operator, and the smallest form is kept."""

import pickle
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from threadpoolctl import threadpool_limits

from skcca import CanonicalRidge
from skcca._core import sufficient_stats as summary_module
from skcca._core.matrices import to_dense
from skcca._core.moments import Moments, SparseMoments, estimated_growth
from skcca._core.rows import Rows
from skcca._core.sufficient_stats import SufficientStatistics

from ..helpers import chance_is_expected, stream, word_pairs


def summary_in(form, rows, half_life):
    widths = tuple(view.shape[1] for view in rows.views)
    if form == "dense":
        block = (Rows(tuple(map(to_dense, rows.views)), rows.weights),)
        return SufficientStatistics(widths, half_life, Moments.of(block, half_life))
    cut = {"rows": 0, "sparse": len(rows), "both": (len(rows) + 1) // 2}[form]
    moments = SparseMoments.of(rows[:cut], half_life) if cut else None
    return SufficientStatistics(
        widths, half_life, moments, (rows[cut:],) if cut < len(rows) else (), 2**20
    )


@given(
    seed=st.integers(0, 1000),
    forms=st.lists(st.sampled_from(["rows", "sparse", "both", "dense"]), min_size=1, max_size=3),
    half_life=st.sampled_from([None, 15.0]),
    n_views=st.integers(2, 3),
)
def test_any_forms_merge_into_the_weighted_scatter(seed, forms, half_life, n_views):
    rng, n = np.random.default_rng(seed), 20 * len(forms)
    views = [rng.normal(size=(n, w)) * (rng.random((n, w)) < 0.3) for w in (7, 5, 30)[:n_views]]
    views[0][:, 0] = np.round(rng.normal(size=n), 3) + 1e9 * (np.arange(n) >= rng.choice([0, 20]))
    views[0][:, 1], views[0][:, 2] = 0.1, 0.0
    weights = rng.uniform(0.5, 2, n)
    rows = Rows((sparse.csr_array(views[0]), views[1], *map(sparse.csr_array, views[2:])), weights)
    parts = [
        summary_in(form, rows[20 * i : 20 * i + 20], half_life) for i, form in enumerate(forms)
    ]
    scatter = reduce(SufficientStatistics.merged, parts).scatter()

    weights = weights * 0.5 ** (np.arange(n)[::-1] / (half_life or np.inf))
    centred = [v - v[-1] - np.average(v - v[-1], axis=0, weights=weights) for v in views]
    sizes = [np.sqrt(weights @ view**2) + 1e-3 for view in centred]
    probes = [rng.normal(size=(len(size), 2)) / size[:, None] for size in sizes]
    products = scatter.products(probes)
    for a, b in np.ndindex(n_views, n_views):
        expected = centred[a].T @ (weights[:, None] * centred[b])
        assert_allclose(
            (scatter.block(a, b) - expected) / np.outer(sizes[a], sizes[b]), 0, atol=1e-6
        )
        assert_allclose((products[a][b] - expected @ probes[b]) / sizes[a][:, None], 0, atol=1e-6)
        if a == b:
            squares = np.sum((expected / np.outer(sizes[a], sizes[a])) ** 2)
            assert scatter.sum_of_squares(a, 1 / sizes[a]) == pytest.approx(squares, rel=1e-6)
            assert_allclose(scatter.marginals.means[a], np.average(views[a], 0, weights), atol=1e-9)
    assert not scatter.marginals.diagonals[0][1:3].any()
    columns = [np.array([0, 3])] * n_views
    assert_allclose(
        scatter.restricted(columns).block(0, 1),
        scatter.block(0, 1)[np.ix_(*columns[:2])],
        atol=1e-4,
    )
    cut = scatter.restricted([np.array([3, 5]), np.array([1]), np.array([4, 6])], [0, 1, 0])
    assert_allclose(cut.block(0, 2), scatter.block(0, 0)[np.ix_([3, 5], [4, 6])], atol=1e-9)
    assert_allclose(cut.block(1, 2), scatter.block(1, 0)[np.ix_([1], [4, 6])], atol=1e-9)


def repeated_phrases(n_rows, width=3000):
    """Rows are drawn from 300 patterns, so the scatter stops growing."""
    phrases = word_pairs(300, width, skew=0)
    choice = np.random.default_rng(0).integers(300, size=n_rows)
    return [view[choice] for view in phrases]


def size_of(model):
    return len(pickle.dumps(model))


@chance_is_expected
def test_a_stream_keeps_a_sparse_scatter_once_that_is_smaller_than_its_rows():
    X, y = repeated_phrases(120_000)
    model = stream(CanonicalRidge(3, k1=99, k2=99), X, y, 3000)
    assert size_of(model) < (X.data.nbytes + y.data.nbytes) / 6
    _, first, counts = np.unique(
        X @ np.sqrt(np.arange(2, 3002)), return_index=True, return_counts=True
    )
    expected = CanonicalRidge(3, k1=99, k2=99).fit(X[first], y[first], counts)
    assert_allclose(model.singular_values_, expected.singular_values_, rtol=1e-7)


def test_a_stream_keeps_its_rows_while_they_are_smaller():
    X, y = word_pairs(8000, 20_000, n_tokens=20, skew=0)
    assert size_of(stream(CanonicalRidge(2), X, y, 1000)) < 1.1 * 12 * (X.nnz + y.nnz) + 16 * 8000


def test_long_rows_after_short_ones_are_not_multiplied_out():
    short, long = repeated_phrases(20_000), word_pairs(300, 3000, n_tokens=300, skew=0)
    model = stream(stream(CanonicalRidge(2), *short, 5000), *long)
    assert size_of(model) < 5e6  # the scatter of the long rows would take 300 MB


def test_narrow_sparse_views_end_as_a_dense_scatter():
    X, y = word_pairs(40_000, 30)
    model = stream(CanonicalRidge(2), X, y, 1000)
    assert size_of(model) < 1.2e6 and size_of(model.fit(X, y)) < 1.4 * 8 * 60**2
    assert_allclose(
        model.x_weights_, CanonicalRidge(2).fit(X.toarray(), y.toarray()).x_weights_, atol=1e-9
    )


@chance_is_expected
def test_a_stream_that_forgets_drops_its_faded_rows():
    X, y = word_pairs(30_000, 50_000, skew=0)
    model = stream(CanonicalRidge(2, k1=30, k2=30, half_life=10), X, y, 1000)
    assert size_of(model) < 2e6 and model.n_samples_seen_ == 30_000
    recent = CanonicalRidge(2, k1=30, k2=30, half_life=10).fit(X[-600:], y[-600:])
    assert_allclose(model.singular_values_, recent.singular_values_, rtol=1e-6)


@pytest.mark.parametrize("skew", [0, 1])
def test_the_size_of_a_sparse_scatter_is_estimated_well(skew):
    rows = Rows(tuple(word_pairs(4000, 2000, skew=skew)), np.ones(4000))
    assert estimated_growth(None, rows) == pytest.approx(
        SparseMoments.of(rows, None).n_bytes, rel=0.2
    )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_batches_of_one_row_leave_few_pieces_to_carry(container):
    X, y = (container(view.toarray()) for view in word_pairs(1500, 400))
    n_pieces = len(stream(CanonicalRidge(2), X, y, 1)._learned.state.pending)
    assert n_pieces < 100


def test_sparse_rows_that_outgrow_memory_are_refused_and_change_nothing(monkeypatch):
    X, y = word_pairs(20_000, 50_000, skew=0)
    model = CanonicalRidge(2).partial_fit(X[:100], y[:100])
    before = pickle.dumps(model)
    monkeypatch.setattr(summary_module, "_WORKING_COPIES", 1e9)
    with pytest.raises(ValueError, match=r"GB of memory.*StochasticRiemannianCCA"):
        model.partial_fit(X, y)
    assert pickle.dumps(model) == before


def test_the_number_of_threads_does_not_change_a_product():
    rows = Rows(tuple(word_pairs(20_000, 500)), np.ones(20_000))
    scatter, weights = (
        summary_in("both", rows, None).scatter(),
        [np.sin(np.arange(2e4)).reshape(500, 40)] * 2,
    )
    with threadpool_limits(1):
        alone = scatter.products(weights)
    with threadpool_limits(3):
        assert_allclose(scatter.products(weights), alone, atol=1e-8)  # BLAS orders its own sums
