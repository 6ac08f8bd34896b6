import re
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
from skcca._core.projection import Projection
from skcca._solvers.ridge import dispatch as choice
from skcca._solvers.ridge import warm as warm_module
from skcca._solvers.ridge.preconditioner import Core
from skcca.datasets import make_paired_views
from skcca.pipeline import TwoViewPipeline, make_streaming_pipeline

from ..estimators import ALL, each, make
from ..helpers import allocating_less_than, state_of, word_pairs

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


def steps(capsys):
    """Return the residual at each step since the last call."""
    return list(map(float, re.findall(r"residual (.*)", capsys.readouterr().out)))


@pytest.mark.parametrize("options", [{}, {"scale": True, "k1": "auto"}, {"confounds": [0]}])
@pytest.mark.slow
def test_scoring_after_each_batch_starts_warm_and_changes_nothing(options, capsys, monkeypatch):
    cores = []
    monkeypatch.setattr(warm_module, "Core", lambda *given: cores.append(0) or Core(*given))
    X, y = word_pairs(7000, 1500)
    options = {"k1": 10.0, "k2": 10.0, "tol": 1e-4} | options
    model = CanonicalRidge(4, solver="iterative", verbose=1, **options).fit(X[:6000], y[:6000])
    unread, test = deepcopy(model), (X[-500:], y[-500:])
    model.score(*test)
    for start in range(6000, 6150, 50):
        for own in (model, unread):
            own.partial_fit(X[start : start + 50], y[start : start + 50])
        steps(capsys)
        found, warm = model.score(*test), steps(capsys)
        assert model.score(*test) == found and not steps(capsys)
        assert found == pytest.approx(deepcopy(unread).score(*test), rel=2e-4)
        assert warm[0] < steps(capsys)[0]
    assert len(cores) == 1
    assert_array_equal(model.x_weights_, unread.x_weights_)
    assert state_of(model) == state_of(unread)


def test_dense_views_start_warm_too_unless_the_solver_is_named(capsys, monkeypatch):
    monkeypatch.setattr(choice, "_CHEAP_AGAIN", 0)
    X, y = make_paired_views(4000, 500, 500, correlations=(0.9, 0.8), random_state=0)
    scores = {}
    for solver in ("auto", "dense"):
        model = CanonicalRidge(2, solver=solver, verbose=1)
        for rows in (slice(3600), slice(3600, 3800), slice(3800, 4000)):
            scores[solver] = model.partial_fit(X[rows], y[rows]).score(X[:300], y[:300])
        assert bool(steps(capsys)) == (solver == "auto") and model.solver_ == "dense"
    assert scores["auto"] == pytest.approx(scores["dense"], rel=1e-3)
