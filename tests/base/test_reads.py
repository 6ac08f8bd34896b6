import sys
import threading
from copy import deepcopy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from skcca import CanonicalRidge
from skcca._core.centered import Projection
from skcca.pipeline import TwoViewPipeline, make_streaming_pipeline

from ..estimators import ALL, each, make
from ..helpers import allocating_less_than, word_pairs

MODELS = {
    "ridge": lambda: CanonicalRidge(2, confounds=[5]),
    "two views": lambda: TwoViewPipeline(
        CanonicalRidge(2, half_life=1e3), x_transformer=StandardScaler()
    ),
    "streaming": lambda: make_streaming_pipeline(StandardScaler(), CanonicalRidge(2)),
}


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_reader_sees_whole_models_while_another_thread_trains(kind, method, views):
    X, y = views
    batches = [(X * (1 + step) + 100 * step, y + step) for step in range(40)]

    def read(model):
        return model.predict(X[:1]), model.score(X[:9], y[:9])

    model = MODELS[kind]().fit(X, y)
    quiet = deepcopy(model)
    allowed = [read(quiet), *(read(getattr(quiet, method)(*batch)) for batch in batches)]
    writer = threading.Thread(target=lambda: [getattr(model, method)(*own) for own in batches])
    interval, seen = sys.getswitchinterval(), []
    sys.setswitchinterval(1e-6)
    writer.start()
    try:
        while writer.is_alive():
            seen.append(read(model))
    finally:
        writer.join()
        sys.setswitchinterval(interval)
    assert seen
    for found in seen:
        for place in (0, 1):
            assert any(np.allclose(found[place], whole[place], 1e-9) for whole in allowed)


@each([name for name in ALL if name != "deep"])
@pytest.mark.parametrize("method", ["transform", "predict", "score"])
def test_a_model_that_is_replaced_in_mid_call_is_not_mixed_in(name, method, views):
    X, y = views
    model, other = make(name).fit(X, y), make(name).fit(X[:, ::-1] + 9, 3 * y)
    rest = (y,) * (method == "score")
    expected = getattr(model, method)(X, *rest)

    class Interrupting:
        def __array__(self, dtype=None, copy=None):
            vars(model).update(vars(other))
            return X

    assert_array_equal(getattr(model, method)(Interrupting(), *rest), expected)


@given(st.integers(0, 2**16), st.sampled_from([1, 3, 70]), st.booleans(), st.sampled_from([1, 1e8]))
def test_a_projection_of_sparse_rows_is_the_plain_product(seed, n_rows, some_columns, size):
    rng = np.random.default_rng(seed)
    columns = np.flatnonzero(np.arange(30) % 3) if some_columns else None
    mean, weights = size * rng.normal(size=30), rng.normal(size=(20 if some_columns else 30, 4))
    places, starts = rng.integers(30, size=5 * n_rows), 5 * np.arange(n_rows + 1)  # with repeats
    rows = sparse.csr_array((rng.integers(1, 5, 5 * n_rows), places, starts), (n_rows, 30))
    expected = (rows.toarray() - mean)[:, slice(None) if columns is None else columns] @ weights
    assert_allclose(Projection(mean, weights, columns)(rows), expected, atol=1e-12 * size)


@each(["ridge", "preconditioned", "multiview", "online"])
@pytest.mark.filterwarnings("ignore")
def test_one_sparse_row_costs_nothing_that_grows_with_the_width(name):
    X, y = word_pairs(300, 200)
    X.resize((300, 2**17))
    params = {"correlation_power": 1.0} if name in ("ridge", "preconditioned") else {}
    model, row = make(name, k=1.0, **params).partial_fit(X, y), X[[7]]
    expected = model.transform(X)[[7]]
    model.transform(row)
    with allocating_less_than(0.1):
        assert_allclose(model.transform(row), expected, atol=1e-4)
    row.data[0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.transform(row)


def test_the_score_of_a_stream_does_not_depend_on_when_it_was_scored():
    X, y = word_pairs(1200, 700)
    scored, unread = (CanonicalRidge(2, k1=10.0, k2=10.0, solver="iterative") for _ in range(2))
    for rows in (slice(900), slice(900, 1000)):
        found = scored.partial_fit(X[rows], y[rows]).score(X[1000:], y[1000:])
        unread.partial_fit(X[rows], y[rows])
    assert found == unread.score(X[1000:], y[1000:])
