import threading
import time

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from scipy import sparse

from skcca._inputs.arrays import PairedData
from skcca.datasets import make_paired_views

from ..estimators import ALL, EXACT, STREAMING, each, make
from ..helpers import allocating_less_than, equation_2, state_of, word_pairs


@pytest.fixture
def lazy(views):
    return da.from_array(views[0], chunks=(23, 4)), da.from_array(views[1], chunks=(90, 2))


@each(EXACT)
def test_views_chunked_differently_equal_memory(name, views, lazy):
    weights = np.random.default_rng(0).integers(3, size=400) * (np.arange(400) > 60)
    expected = make(name).fit(*views, weights)
    for X, y in (lazy, (lazy[0], views[1]), (views[0], lazy[1])):
        model = make(name).fit(X, y, da.from_array(weights, chunks=77))
        assert_allclose(model.x_weights_, expected.x_weights_, atol=1e-9)
        assert model.score(X, y) == pytest.approx(expected.score(*views))


def test_labels_forgetting_sparse_chunks_and_unknown_sizes(views, lazy):
    X, labels = views[0], np.array(["a", "b", "c"])[views[1][:, :3].argmax(axis=1)]
    kept, lazy_kept = X[:, 0] > 0, lazy[0][:, 0] > 0
    expected = make("ridge", half_life=50, target_type="labels").fit(X[kept], labels[kept])
    lazy_labels = da.from_array(labels, chunks=23)[lazy_kept]
    model = make("ridge", half_life=50, target_type="labels").fit(lazy[0][lazy_kept], lazy_labels)
    assert_allclose(model.x_weights_, expected.x_weights_, atol=1e-9)
    chunks = lazy[0].rechunk((50, -1)).map_blocks(sparse.csr_matrix)
    assert (model.predict(chunks).compute() == expected.predict(X)).all()
    assert_allclose(
        make("ridge", target_type="labels").fit(chunks, labels).x_weights_,
        make("ridge", target_type="labels").fit(X, labels).x_weights_,
    )


@pytest.mark.parametrize("n_nonzero", [None, 2])
def test_several_views_equal_memory_and_may_be_missing(n_nonzero, views, lazy):
    expected, model = (make("multiview", n_nonzero=n_nonzero).fit(X) for X in (views[0], lazy[0]))
    gappy = views[0].copy()
    gappy[:50, ::2] = np.nan
    found = model.transform(da.from_array(gappy, chunks=(33, 4)))
    assert_allclose(found.compute(), expected.transform(gappy), atol=1e-9)


@each(STREAMING)
def test_a_stream_takes_the_chunks_in_turn(name, views, lazy):
    expected = make(name).partial_fit(*views).transform(views[0])
    assert_allclose(make(name).partial_fit(*lazy).transform(views[0]), expected, atol=1e-9)


@each(ALL)
def test_transform_and_predict_stay_lazy(name, views, lazy):
    model, reads = make(name).fit(*lazy), []
    watched = lazy[0].map_blocks(lambda block: reads.append(1) or block, meta=np.empty((0, 0)))
    scores, predictions = model.transform(watched), model.predict(watched)
    assert isinstance(scores, da.Array) and scores.shape == (400, 2) and not reads
    assert_allclose(scores.compute(), model.transform(views[0]), atol=1e-4)
    assert_allclose(predictions.compute(), model.predict(views[0]), atol=1e-4)


@each(["ridge", "preconditioned"])
@pytest.mark.slow
def test_the_array_is_never_loaded(name):
    X = da.random.default_rng(0).standard_normal((200_000, 100), chunks=(4000, 100))
    with allocating_less_than(X.nbytes / 3e6):
        model = make(name).fit(X, X[:, :3])
    assert_allclose(model.canonical_correlations_, 1, atol=1e-3)


def test_a_bad_chunk_is_named_and_changes_nothing(views, lazy):
    model, spoiled = make("ridge").fit(*lazy), views[1].copy()
    before, spoiled[-1, 3] = state_of(model), np.nan
    with pytest.raises(ValueError, match="y contains NaN in column 3"):
        model.partial_fit(lazy[0], da.from_array(spoiled, chunks=50))
    with pytest.raises(ValueError, match="inconsistent numbers"):
        model.partial_fit(lazy[0], lazy[1][1:])
    assert state_of(model) == before


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, processes=True, **options) as cluster, Client(cluster) as client:
        yield client


@each(EXACT)
@pytest.mark.slow
def test_two_worker_processes_equal_memory(name, client, views, lazy):
    model, expected = make(name).fit(*lazy), make(name).fit(*views)
    assert_allclose(model.transform(lazy[0]).compute(), expected.transform(views[0]), atol=1e-9)


@pytest.mark.slow
def test_the_exact_passes_of_a_stochastic_fit_stay_on_the_workers(client, monkeypatch):
    X, y = make_paired_views(2000, 40, 30, random_state=0)
    fetched, take = [], PairedData.take

    def counted(self, index):
        fetched.append(len(rows := take(self, index)))
        return rows

    monkeypatch.setattr(PairedData, "take", counted)
    model = make("preconditioned", k=0, tol=1e-10, max_iter=100).fit(
        da.from_array(X, chunks=(400, 15)), y
    )
    assert model.n_iter_ > 3 and sum(fetched) == 2000
    assert_allclose(model.canonical_correlations_, equation_2(X, y)[0][:2], rtol=1e-9)


@pytest.mark.slow
def test_a_worker_restarted_midway_changes_nothing(client, tmp_path):
    X, y = make_paired_views(4000, 6, 5, random_state=0)
    reached, released = tmp_path / "reached", tmp_path / "released"

    def hold_one_chunk(block, block_id=None):
        if block_id[0] == 20:
            from distributed import get_worker

            with reached.open("a") as log:
                print(get_worker().address, file=log)
            deadline = time.monotonic() + 60
            while not released.exists() and time.monotonic() < deadline:
                time.sleep(0.02)
        return block

    def restart_its_worker():
        deadline = time.monotonic() + 60
        while not (reached.exists() and reached.read_text()) and time.monotonic() < deadline:
            time.sleep(0.02)
        client.restart_workers(reached.read_text().split()[:1])
        released.touch()

    thread = threading.Thread(target=restart_its_worker)
    thread.start()
    held = da.from_array(X, chunks=(100, -1)).map_blocks(hold_one_chunk, meta=np.empty((0, 0)))
    model = make("ridge").fit(held, da.from_array(y, chunks=(130, -1)))
    thread.join()
    assert len(set(reached.read_text().split())) == 2
    assert_allclose(model.x_weights_, make("ridge").fit(X, y).x_weights_, atol=1e-9)


@pytest.mark.parametrize(
    "declared", [sparse.csr_matrix((0, 0)), np.empty((0, 0))], ids=["csr", "array"]
)
@pytest.mark.slow
def test_wide_sparse_chunks_are_reduced_on_the_workers(client, declared, monkeypatch):
    X, y = (
        sparse.csr_matrix((v.data, v.indices * 1000, v.indptr), (6000, 2**20))
        for v in word_pairs(6000, 200)
    )
    lazy = [
        da.concatenate([
            da.from_delayed(dask.delayed(view[i : i + 1000]), (1000, 2**20), float, meta=declared)
            for i in range(0, 6000, 1000)
        ])
        for view in (X, y)
    ]  # fmt: skip
    expected = make("iterative").fit(X, y).transform(X)
    monkeypatch.delattr(PairedData, "chunks")  # in this process only, which must read no row
    assert_allclose(make("iterative").fit(*lazy).transform(lazy[0]).compute(), expected, atol=1e-6)


def test_wide_dense_chunks_are_refused_before_they_are_reduced():
    X = da.ones((10**5, 10**6), chunks=((1,) + (33_333,) * 3, -1))
    with pytest.raises(ValueError, match="GB of memory"):
        make("ridge").fit(X, X)
