"""Rows stay paired through Dask's joins, which leave them in another order on every run."""

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skcca import CanonicalRidge, CanonicalRidgeCV, MultiviewCCA, StochasticRiemannianCCA, metrics
from skcca.pipeline import TwoViewPipeline, make_streaming_pipeline

pytest.importorskip("pyarrow")
dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")


@pytest.fixture
def tables():
    rng = np.random.default_rng(0)
    signal, ids = rng.normal(size=1200), np.arange(1200)
    left = pd.DataFrame({"id": ids, "x": signal + 0.3 * rng.normal(size=1200), "age": ids % 7})
    right = pd.DataFrame({"id": ids, "y": signal + 0.3 * rng.normal(size=1200), "w": ids % 3 * 1.0})
    with dask.config.set({"dataframe.shuffle.method": "disk"}):
        lazy = dd.from_pandas(left, 6), dd.from_pandas(right.sample(frac=1, random_state=0), 6)
        yield left.merge(right, on="id"), lazy[0].merge(lazy[1], on="id"), lazy


def first(model):
    return model.canonical_correlations_[0]


def correlation_of_views(X):
    scores = MultiviewCCA(1, views={"a": "x", "b": "y"}).fit(X).transform_views(X)
    return np.corrcoef(*(np.asarray(view)[:, 0] for view in scores.values()))[0, 1]


USES = {
    "frames": lambda t: first(CanonicalRidge(1).fit(t[["x"]], t[["y"]])),
    "weights": lambda t: first(CanonicalRidge(1).fit(t[["x"]], t["y"], t["w"])),
    "filtered": lambda t: first(CanonicalRidge(1).fit(t[t.w > 0][["x"]] * 2, t[t.w > 0].y + 1)),
    "confounds": lambda t: first(CanonicalRidge(1, confounds=["age"]).fit(t[["x", "age"]], t.y)),
    "passes": lambda t: first(StochasticRiemannianCCA(1, random_state=0).fit(t[["x"]], t[["y"]])),
    "search": lambda t: first(CanonicalRidgeCV(1, k1s=[1], k2s=[1], cv=2).fit(t[["x"]], t[["y"]])),
    "several": lambda t: MultiviewCCA(1).fit(t[["x"]], t[["y"]]).eigenvalues_[0],
    "metric": lambda t: metrics.canonical_correlations(t["x"], t["y"])[0],
    "score": lambda t: CanonicalRidge(1).fit(t[["x"]], t[["y"]]).score(t[["x"]], t[["y"]]),
    "streaming pipeline": lambda t: first(
        make_streaming_pipeline(StandardScaler(), CanonicalRidge(1)).fit(t[["x"]], t[["y"]])[-1]
    ),
    "views": lambda t: correlation_of_views(t[["x", "y"]]),
    "pipeline": lambda t: first(
        TwoViewPipeline(CanonicalRidge(1), y_transformer=FunctionTransformer(np.asarray)).fit(
            t[["x"]], t[["y"]]
        )
    ),
}


@pytest.mark.parametrize("use", USES)
def test_columns_of_one_joined_frame_stay_paired(use, tables):
    local, joined, _ = tables
    assert USES[use](joined) == pytest.approx(USES[use](local), abs=1e-6)


def test_they_stay_paired_on_a_cluster(tables):
    distributed, (local, _, (left, right)) = pytest.importorskip("distributed"), tables
    options = {"processes": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(**options), dask.config.set({"dataframe.shuffle.method": "p2p"}):
        found = USES["weights"](left.merge(right, on="id"))
    assert found == pytest.approx(USES["weights"](local), abs=1e-9)


def test_inputs_from_different_shuffles_are_refused(tables):
    _, joined, _ = tables
    with pytest.raises(ValueError, match="different shuffles"):
        CanonicalRidge(1).fit(joined[["x"]].values, joined[["y"]].values)


def test_a_shuffled_input_beside_a_computed_one_is_refused(tables):
    X, y = tables[1][["x"]], tables[1][["y"]]
    with pytest.raises(ValueError, match="only some"):
        CanonicalRidge(1).fit(X, y.compute())
    with pytest.raises(ValueError, match="only some"):
        make_pipeline(StandardScaler(), CanonicalRidge(1)).fit(X, y)


def test_lazy_results_for_shuffled_rows_are_refused_unless_persisted(tables):
    local, joined, _ = tables
    model = CanonicalRidge(1).fit(local[["x"]], local.y)
    with pytest.raises(ValueError, match="persist"):
        model.predict(joined[["x"]])
    X = joined[["x"]].persist()
    np.testing.assert_allclose(model.predict(X), model.predict(X.compute()))


def test_frames_that_are_sorted_alike_pair_without_a_warning(tables):
    local, _, (left, right) = tables
    model = CanonicalRidge(1).fit(left.set_index("id")[["x"]], right.set_index("id")[["y"]])
    assert first(model) == pytest.approx(local.x.corr(local.y))


@pytest.mark.parametrize("lazy_y", [False, True])
def test_the_same_index_in_another_order_is_refused(lazy_y, tables):
    local = tables[0]
    y = local[["y"]].sample(frac=1, random_state=0)
    y = dd.from_pandas(y, 2, sort=False) if lazy_y else y
    with pytest.raises(ValueError, match="same index"):
        CanonicalRidge(1).fit(dd.from_pandas(local[["x"]], 3), y)
