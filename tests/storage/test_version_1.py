"""Streams of format version 1 whose solver takes another step today."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

from skcca import CanonicalRidge, SparseCovarianceCoder, StochasticRiemannianCCA

from .. import stored

PATH = Path(stored.__file__).parent / "v1" / "preconditioned.pickle"


def loaded(state):
    model = StochasticRiemannianCCA()
    model.__setstate__(state)
    return model


def test_without_waiting_rows_the_model_is_exactly_that_of_its_average():
    state = stored.plain_state(PATH)
    stream = state["model"]["state"]
    stream["pending"], old = (), stream["state"]
    average, gram = old["views"][0]["average"], old["gram"]
    m = average.shape[1]
    squares, mixes = linalg.eigh(
        gram[:m, m:] @ np.linalg.solve(gram[m:, m:], gram[m:, :m]), gram[:m, :m]
    )
    n_rows = old["tally"]["n_rows"]
    expected = average @ mixes[:, :-3:-1] * np.sqrt(1 - 1 / n_rows)

    model = loaded(state)
    assert_allclose(abs(model.x_weights_), abs(expected), atol=1e-9)
    assert_allclose(model.canonical_correlations_, np.sqrt(squares[:-3:-1]))
    X, y, _ = stored.rows()
    model.partial_fit(X[n_rows : n_rows + 1], y[n_rows : n_rows + 1])
    assert_allclose(abs(model.x_weights_), abs(expected), atol=0.005)


def test_waiting_rows_count_and_the_stream_resumes():
    """The waiting rows take a step of today's solver, so the outputs differ by sampling noise."""
    X, y, _ = stored.rows()
    model, then = pickle.loads(PATH.read_bytes()), json.loads(PATH.with_suffix(".json").read_text())
    assert_allclose(model.x_mean_, X[: stored.CUT].mean(axis=0), atol=1e-12)
    found = stored.outputs(model, X, y)
    assert found["score"] == pytest.approx(then["outputs"]["score"], abs=1e-4)
    for key, stop in (("transform", stored.CUT), ("resumed", len(X))):
        exact = CanonicalRidge(2, k1=0, k2=0).fit(X[:stop], y[:stop]).transform(X[:5])
        assert_allclose(found[key], exact, atol=0.03)
        assert_allclose(found[key], then["outputs"][key], atol=0.03)


def test_a_stream_that_has_not_stepped_yet_loads():
    state = stored.plain_state(PATH)
    state["model"]["state"]["state"] = None
    assert loaded(state).score(*stored.rows()[:2]) > 1.3


def test_the_metric_rank_of_a_loaded_stream_is_fixed():
    model = pickle.loads(PATH.read_bytes()).set_params(metric_rank=2)
    with pytest.raises(ValueError, match="metric_rank changed"):
        model.partial_fit(*stored.rows()[:2])


def test_the_gradient_coder_keeps_its_atoms_and_noise_and_resumes():
    path, (X, y, _) = PATH.with_stem("gradient"), stored.rows()
    state, idle = stored.plain_state(path), SparseCovarianceCoder()
    state["model"]["state"]["pending"] = ()
    idle.__setstate__(state)
    dictionary = state["model"]["state"]["state"]["dictionary"]
    assert_array_equal(idle.x_components_, dictionary["atoms"][0].T)
    assert_array_equal(idle.y_noise_covariance_, dictionary["noises"][1])

    model = pickle.loads(path.read_bytes())
    then = json.loads(path.with_suffix(".json").read_text())["outputs"]["score"]
    assert model.score(X, y) >= then
    assert model.partial_fit(X[stored.CUT :], y[stored.CUT :]).score(X, y) >= then
