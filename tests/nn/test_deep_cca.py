import pickle
from copy import deepcopy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from torch import nn
from torch.testing import assert_close

from skcca import CanonicalRidge
from skcca.nn import DeepCCA

from ..estimators import make
from ..helpers import column_correlations, state_of, stream


@pytest.fixture(scope="module")
def curved():
    """The views determine each other's sizes, and are linearly uncorrelated."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((4000, 3))
    y = abs(X) * rng.choice([-1, 1], X.shape) + 0.05 * rng.standard_normal(X.shape)
    return X[:3000], y[:3000], X[3000:], y[3000:]


def small(**params):
    return DeepCCA(2, **{"layer_sizes": (32, 32, 8), "tol": 0.01, "random_state": 0, **params})


def test_fit_finds_what_linear_cca_cannot(curved, device):
    X, y, *held_out = curved
    model = small(device=device).fit(X, y)
    assert model.score(*held_out) > 1.85 and CanonicalRidge(2).fit(X, y).score(*held_out) < 0.3
    assert model.n_iter_ == len(model.objective_history_) < model.max_iter
    scores = model.transform(X, y)
    assert_allclose(np.cov(scores[0].T), np.eye(2), atol=1e-3)
    assert_allclose(column_correlations(*scores), model.canonical_correlations_, atol=1e-5)
    assert next(model.x_encoder_.parameters()).device.type == device
    moved = pickle.loads(state_of(model)).set_params(device="cpu")
    assert_allclose(moved.transform(X), scores[0], atol=1e-3)


def test_a_stream_learns_with_features_wider_than_its_batches(curved, device):
    X, y, *held_out = curved
    model = small(layer_sizes=(32, 256), batch_size=50, learning_rate=3e-3, device=device)
    for _ in range(4):
        stream(model, X, y, 1000)
    assert model.score(*held_out) > 1.8


def test_the_users_encoders_are_copied_and_trained(curved, device):
    X, y, *held_out = curved
    encoder = nn.Sequential(nn.Linear(3, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.02))
    before, generator = deepcopy(encoder.state_dict()), torch.get_rng_state()
    model = small(x_encoder=encoder, y_encoder=encoder, learning_rate=0.01, device=device).fit(X, y)
    assert model.score(*held_out) > 1.7
    assert_close(encoder.state_dict(), before)
    assert torch.equal(torch.get_rng_state(), generator)
    assert_array_equal(pickle.loads(state_of(model)).transform(X), model.transform(X))


def test_batch_norm_encoders_can_be_read_after_any_number_of_rows(curved):
    X, y = curved[:2]
    model = small(x_encoder=nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8)))
    with pytest.raises(ValueError, match="at least 2"):
        model.partial_fit(X[:1], y[:1]).transform(X)
    assert np.isfinite(model.partial_fit(X[1:101], y[1:101]).transform(X)).all()


def test_predict_is_least_squares_on_the_scores(views):
    X, y = views
    model = small().fit(X, y)
    design = np.column_stack([model.transform(X), np.ones(400)])
    assert_allclose(model.predict(X), design @ np.linalg.lstsq(design, y)[0], atol=1e-4)


def test_fit_warns_and_reports_progress(views, capsys):
    with pytest.warns(ConvergenceWarning):
        small(max_iter=2, verbose=1).fit(*views)
    assert capsys.readouterr().out.count("epoch") == 2


def test_divergence_names_the_rate_and_loses_nothing(curved):
    X, y = curved[:2]
    model = small().partial_fit(X[:500], y[:500])
    scores = model.transform(X)
    with pytest.raises(ValueError, match="learning_rate"):
        model.set_params(learning_rate=1e30).partial_fit(X[500:], y[500:])
    assert_array_equal(model.transform(X), scores)


def test_the_default_encoders_do_not_depend_on_units(views):
    X, y = views
    units = np.geomspace(1e-6, 1e6, 6)
    plain, scaled = make("deep").fit(X, y), make("deep").fit(X * units, y * units[:5])
    assert_allclose(scaled.transform(X * units), plain.transform(X), atol=1e-3)


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_default_encoders_clip_an_outlying_cell(method, side):
    clean = np.random.default_rng(0).standard_normal((2000, 2))
    given, model = [clean.copy(), clean.copy()], make("deep", learning_rate=0.01)
    given[side][1500, 0] = 1e9
    with pytest.warns(UserWarning, match=f"{'Xy'[side]} has outliers"):
        assert getattr(model, method)(*given).score(clean, clean) > 1.9
    assert abs(model.predict(clean) - clean).mean() < 0.35  # the mean would give 0.8


def test_autocast_does_not_change_the_scores(views):
    model = make("deep", x_encoder=nn.Linear(6, 8)).fit(*views)
    with torch.autocast("cpu"):
        found = model.transform(views[0])
    assert_array_equal(found, model.transform(views[0]))


@pytest.mark.filterwarnings("ignore:n_components=.* is above the rank")
def test_a_bfloat16_encoder_trains_and_resumes_bit_for_bit(views):
    X, y = views
    model = make("deep", x_encoder=nn.Linear(6, 8).to(torch.bfloat16))
    resumed = pickle.loads(pickle.dumps(deepcopy(model).partial_fit(X[:200], y[:200])))
    found = resumed.partial_fit(X[200:], y[200:]).transform(X)
    assert_array_equal(found, model.partial_fit(X, y).transform(X))
    assert found.std() > 0.5 and model.x_encoder_.weight.dtype == torch.bfloat16
