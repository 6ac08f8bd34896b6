"""xarray, tensors, and arrays that stay on their own device."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skcca import CanonicalRidge
from skcca._inputs import array_api as devices

from ..estimators import ALL, each, make
from ..helpers import blobs, state_of


@pytest.fixture(params=["array_api_strict", "torch", "cuda"])
def place(request, monkeypatch):
    """Return a function that puts an array on a device, and one that checks and fetches it."""
    if request.param == "array_api_strict":
        xp = pytest.importorskip("array_api_strict")
        device, host = xp.Device("device1"), xp.Device("CPU_DEVICE")  # NumPy cannot read the first
    else:
        xp = pytest.importorskip("torch")
        if request.param == "cuda" and not xp.cuda.is_available():
            pytest.skip("needs a GPU")
        device, host = xp.device("cuda:0" if request.param == "cuda" else "cpu"), "cpu"
        # scikit-learn refuses this setting unless SciPy was imported for it.
        monkeypatch.setattr(devices, "get_config", lambda: {"array_api_dispatch": True})
    monkeypatch.setattr(devices, "_BLOCK_VALUES", 1000)

    def fetch(array):
        assert not isinstance(array, np.ndarray) and array.device == device
        return np.from_dlpack(xp.asarray(array, device=host))

    return lambda array: xp.asarray(array, device=device), fetch


@pytest.mark.parametrize("options", [{}, {"half_life": 90.0}, {"confounds": [5], "scale": True}])
@pytest.mark.parametrize("weighted", [False, True])
def test_moments_and_scores_on_a_device_equal_those_on_the_host(options, weighted, place, views):
    put, fetch = place
    X, y = np.c_[views[0] + 1e6, np.full(400, 0.1)], views[1]
    weights = np.arange(400.0) % 3 if weighted else np.ones(400)
    model, plain = (CanonicalRidge(2, k1=0, correlation_power=1, **options) for _ in "ab")
    for rows in (slice(3), slice(3, 250), slice(250, 400)):
        model.partial_fit(put(X[rows]), put(y[rows]), sample_weight=put(weights[rows]))
        plain.partial_fit(X[rows], y[rows], sample_weight=weights[rows])
    assert_allclose(model.x_weights_, plain.x_weights_, atol=1e-8)
    assert_allclose(
        list(map(fetch, model.transform(put(X), put(y)))), plain.transform(X, y), 0, 1e-7
    )
    assert_allclose(model.transform(put(X), y)[1], plain.transform(X, y)[1], atol=1e-7)
    assert_allclose(fetch(model.compact().predict(put(X))), plain.predict(X), atol=1e-7)
    assert model.score(put(X), put(y)) == pytest.approx(plain.score(X, y))


def test_rows_do_not_leave_the_device(place, views, monkeypatch):
    put, fetch = place
    monkeypatch.setattr(devices.DeviceView, "take", None)
    X, y = (view.astype(np.float32) for view in views)
    found = fetch(CanonicalRidge(2).fit(put(X), put(y)).transform(put(X)))
    assert found.dtype == np.float32
    assert_allclose(found, CanonicalRidge(2).fit(X, y).transform(X), atol=1e-5)


def test_labels_and_sparse_rows_may_stand_beside_a_device(place):
    put, fetch = place
    X, labels = blobs(300, 6, 3)
    codes = labels.astype(int)
    model = CanonicalRidge(2, target_type="labels")
    expected = model.fit(X, codes).predict(X)
    assert (fetch(model.fit(put(X), put(codes)).predict(put(X))) == expected).all()
    assert (model.fit(put(X), labels).predict(put(X)) == expected.astype(str)).all()
    y = sparse.csr_array(np.eye(3)[codes])
    assert_allclose(*(CanonicalRidge(2).fit(own, y).x_weights_ for own in (put(X), X)))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_a_bad_value_on_a_device_is_named_and_changes_nothing(value, place, views):
    model, X = CanonicalRidge(2).fit(*views), views[0].copy()
    before, X[390, 4] = state_of(model), value
    for call in (model.partial_fit, model.transform):
        with np.errstate(all="ignore"), pytest.raises(ValueError, match="in column 4"):
            call(place[0](X), place[0](views[1]))
    assert state_of(model) == before


@each(ALL)
@pytest.mark.parametrize("kind", ["xarray", "gradient", "bfloat16"])
def test_other_containers_are_read_as_their_values(name, kind, views):
    if kind == "xarray":
        given, plain = list(map(pytest.importorskip("xarray").DataArray, views)), views
    else:
        torch = pytest.importorskip("torch")
        given = [torch.tensor(view, requires_grad=True) for view in views]
        given = [view.bfloat16() for view in given] if kind == "bfloat16" else given
        plain = [view.detach().to(torch.promote_types(view.dtype, torch.float32)) for view in given]
        plain = [view.numpy() for view in plain]
    found = make(name).fit(*given).transform(given[0])
    assert isinstance(found, np.ndarray)
    assert_allclose(found, make(name).fit(*plain).transform(plain[0]))
