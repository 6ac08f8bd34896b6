import io
from copy import deepcopy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

from skcca import StochasticRiemannianCCA
from skcca.datasets import make_paired_views
from skcca.nn import StreamingCCALoss

from ..helpers import column_correlations, equation_2, largest_angle, stream


@pytest.fixture(scope="module")
def arrays():
    return make_paired_views(40_000, 50, 40, correlations=(0.9, 0.8, 0.7), random_state=0)


@pytest.fixture
def tensors(arrays, device):
    return [torch.tensor(view, device=device) for view in arrays]


def trained(h1, h2, n_rows=2000, **options):
    loss = StreamingCCALoss(3, **options)
    for a, b in zip(h1[:n_rows].split(100), h2[:n_rows].split(100), strict=True):
        loss(a, b)
    return loss


def test_agrees_with_the_numpy_solver_and_with_exact_cca(arrays, tensors):
    loss = trained(*tensors, 40_000).eval()
    scores = [part.cpu().numpy() for part in loss.project(*tensors)]
    model = stream(StochasticRiemannianCCA(3, random_state=0), *arrays)
    assert largest_angle(scores[0], model.transform(arrays[0])) < 0.15
    assert_allclose(column_correlations(*scores), equation_2(*arrays)[0][:3], atol=0.01)
    assert loss(*tensors).item() == pytest.approx(-equation_2(*scores)[0].sum(), abs=2e-3)


def test_a_repeated_feature_earns_one_correlation(tensors):
    loss = trained(*tensors).eval()
    a, b = (h[:, :1].expand_as(h) for h in (tensors[0], tensors[0][:, :40]))
    assert abs(loss(a, b).item()) < 1.01


@pytest.mark.parametrize("training", [False, True])
def test_gradients_pass_gradcheck(training, tensors):
    h1, h2 = (h[:, :5] for h in tensors)
    loss = trained(h1, h2).train(training)
    inputs = [h[:12].clone().requires_grad_() for h in (h1, h2)]
    assert torch.autograd.gradcheck(lambda a, b: deepcopy(loss)(a, b), inputs)


def test_buffers_change_in_training_mode_only(tensors):
    loss = trained(*tensors).eval()
    before = deepcopy(loss.state_dict())
    loss(*tensors)
    assert_close(loss.state_dict(), before, rtol=0, atol=0)
    loss.train()(*tensors)
    assert not torch.equal(
        loss.state_dict()["tracker.first.weights"], before["tracker.first.weights"]
    )
    assert not list(loss.parameters()) and not any(b.requires_grad for b in loss.buffers())


@pytest.mark.parametrize("n_rows", [0, 1000], ids=["first", "later"])
@pytest.mark.parametrize("case", ["constant", "one row", "nan", "inf", "overflow"])
def test_bad_batches_leave_the_buffers_alone(case, n_rows, tensors):
    h1, h2 = (h.float() for h in tensors)
    loss = trained(h1, h2, n_rows) if n_rows else StreamingCCALoss(3)
    before, a, b = deepcopy(loss.state_dict()), h1[:50].clone(), h2[:50]
    if case == "one row":
        a, b = a[:1], b[:1]
    elif case == "constant":
        a[:] = 0.3
    else:
        a[7, 3] = {"nan": np.nan, "inf": np.inf, "overflow": 1e30}[case]
    value = loss(a.requires_grad_(), b)
    assert_close(loss.state_dict(), before, rtol=0, atol=0, check_device=False)
    if case in ("constant", "one row"):
        value.backward()
        assert abs(value.item()) < 1e-3 and torch.isfinite(a.grad).all()


def test_some_constant_features_are_ignored(tensors):
    h1, h2 = tensors
    padded = torch.hstack([h1, torch.full_like(h1[:, :9], 5.0)])
    loss = trained(padded, h2, 10_000).eval()
    assert loss(padded, h2).item() < -2.2
    assert not loss.state_dict()["tracker.first.weights"][50:].any()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_follows_the_inputs_device_and_dtype(dtype, tensors, device):
    h1, h2 = (h.to(dtype) for h in tensors)
    loss = trained(h1, h2, 5000)
    a = h1[:100].clone().requires_grad_()
    value = loss(a, h2[:100])
    value.backward()
    assert value.dtype == a.grad.dtype == dtype and value.item() < -2
    assert {t.device.type for t in (value, *loss.buffers())} == {device}


def test_works_under_autocast(tensors, device):
    h1, h2 = (h.float() for h in tensors)
    with torch.autocast(device, dtype=torch.bfloat16):
        loss = trained(h1, h2)
    assert_close(loss.state_dict(), trained(h1, h2).state_dict())


def test_a_fresh_module_resumes_from_a_state_dict(tensors):
    h1, h2 = tensors
    loss, copy, file = trained(h1, h2), StreamingCCALoss(3), io.BytesIO()
    torch.save(loss.state_dict(), file)
    copy.load_state_dict(torch.load(io.BytesIO(file.getvalue()), map_location="cpu"))
    for rows in (slice(-200, -100), slice(-100, None)):
        assert_close(copy(h1[rows], h2[rows]), loss(h1[rows], h2[rows]))


def test_integer_weights_equal_repeated_rows(tensors, device):
    loss, counts = trained(*tensors).eval(), torch.arange(60, device=device) % 3
    weighted = loss(*(h[:60] for h in tensors), counts)
    assert_close(weighted, loss(*(h[:60].repeat_interleave(counts, 0) for h in tensors)))


def test_bad_inputs_are_explained(tensors):
    h1, h2 = tensors
    loss = trained(h1, h2)
    for a, b, message in [
        (h1[:, 1:], h2, "h1 has 49 features"),
        (h1, h2[1:], "h2 must have shape"),
        (h1, h2[:, :2], "maximum of 2"),
        (h1.long(), h2, "floating-point"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            loss(a, b)


def test_a_state_dict_of_another_number_of_components_is_refused():
    loss = StreamingCCALoss(1)
    loss(torch.randn(50, 30), torch.randn(50, 30))
    StreamingCCALoss(1).load_state_dict(loss.state_dict())
    with pytest.raises(RuntimeError, match="size mismatch"):
        StreamingCCALoss(6).load_state_dict(loss.state_dict())
