"""What may happen between two calls of partial_fit."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from skcca._inputs.arrays import PairedData
from skcca.datasets import make_paired_views

from ..estimators import CODERS, STOCHASTIC, STREAMING, SUMMARISED, each, make
from ..helpers import state_of, stream, unsettled_is_expected


@pytest.fixture(scope="module")
def long():
    return make_paired_views(5000, 6, 5, correlations=(0.9, 0.7), random_state=0)


@each(STREAMING)
def test_batches_of_one_row_from_the_first_call(name, views):
    X, y = views
    model = make(name).partial_fit(X[:1], y[:1])
    with pytest.raises(NotFittedError, match="at least 2"):
        model.transform(X)
    stream(model, X[1:], y[1:], 1)
    assert model.n_samples_seen_ == 400
    assert_allclose(model.transform(X), make(name).partial_fit(X, y).transform(X), atol=1e-9)


@each(STREAMING)
@unsettled_is_expected
def test_one_row_after_fit_counts(name, views):
    X, y = views
    model = make(name).fit(X[:-1], y[:-1]).partial_fit(X[-1:], y[-1:])
    assert model.n_samples_seen_ == 400
    assert_allclose(model.x_mean_, X.mean(axis=0), atol=1e-3 if name in CODERS else 1e-12)


@pytest.mark.parametrize("cut", [3, 2617])
@each(STREAMING)
@unsettled_is_expected
def test_pickling_or_reading_in_mid_stream_changes_no_bit(name, cut, long):
    X, y = long
    plain = stream(stream(make(name), X[:cut], y[:cut], 333), X[cut:], y[cut:], 333)
    model = stream(make(name), X[:cut], y[:cut], 333)
    before = state_of(model), set(vars(model))
    if cut > 100:
        model.transform(X), model.score(X, y), model.x_mean_
    assert set(vars(model)) == before[1]
    assert name in SUMMARISED or state_of(model) == before[0]  # those now store their solution
    for resumed in (pickle.loads(before[0]), pickle.loads(state_of(model)), model):
        assert_array_equal(stream(resumed, X[cut:], y[cut:], 333).transform(X), plain.transform(X))


@each(STREAMING)
def test_an_interrupted_batch_leaves_the_model_as_it_was(name, long, monkeypatch):
    X, y = long
    model = stream(make(name), X[:2500], y[:2500], 500)
    before = state_of(model)

    def interrupted(self):
        yield self.take(slice(4500))
        raise KeyboardInterrupt

    monkeypatch.setattr(PairedData, "chunks", interrupted)
    for method in (model.partial_fit, model.fit):
        with pytest.raises(KeyboardInterrupt):
            method(X, y)
    assert state_of(model) == before


@each(STREAMING)
def test_another_width_is_refused(name, views):
    X, y = views
    model = make(name).partial_fit(X, y)
    for view, pair in (("X", (X[:, 1:], y)), ("y", (X, y[:, 1:]))):
        with pytest.raises(ValueError, match=rf"{view} has \d features"):
            model.partial_fit(*pair)
        if name in SUMMARISED:
            with pytest.raises(ValueError, match=rf"{view} has \d features"):
                model.merge(make(name).fit(*pair))


FIXED = {
    **{name: {"half_life": 50} for name in SUMMARISED},
    **{
        name: {"n_components": 3, "scale": True, "half_life": 50, "metric_rank": 2}
        for name in STOCHASTIC
    },
    **{name: {"n_components": 3, "noise": "diagonal", "positive_code": False} for name in CODERS},
    "deep": {"n_components": 3, "scale": True, "layer_sizes": (4,)},
}


@each(STREAMING)
def test_parameters_that_the_state_cannot_follow_are_refused(name, views):
    for argument, value in FIXED[name].items():
        model = make(name).partial_fit(*views).set_params(**{argument: value})
        with pytest.raises(ValueError, match=f"{argument} changed"):
            model.partial_fit(*views)
        assert model.n_samples_seen_ == 400
        assert model.fit(*views).n_samples_seen_ == 400


@each(STOCHASTIC + CODERS)
@unsettled_is_expected
def test_ridges_and_step_size_may_change_in_mid_stream(name, long):
    X, y = long
    models = [make(name).partial_fit(X[:2500], y[:2500]) for _ in range(2)]
    models[1].set_params(k1=1e4, step_size=0.5)
    same, changed = (model.partial_fit(X[2500:], y[2500:]).transform(X) for model in models)
    assert np.isfinite(changed).all() and not np.allclose(same, changed)


@each(STREAMING)
def test_editing_an_attribute_does_not_edit_the_stream(name, long):
    X, y = long
    model = make(name).fit(X[:500], y[:500])
    before = state_of(model)
    for attribute in ("x_mean_", "y_mean_", "x_weights_", "x_components_", "x_noise_covariance_"):
        if hasattr(model, attribute):
            getattr(model, attribute)[...] = 0
    assert state_of(model) == before
