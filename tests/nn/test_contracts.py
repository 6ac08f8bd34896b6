"""Weight averaging, several processes, checkpointing and shared encoders."""

import io
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch
from sklearn.base import clone
from torch import distributed, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from skcca.nn import CorrelationPenalty, DeepCCA, StreamingCCALoss


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.loss = nn.Linear(8, 12), StreamingCCALoss(2)
        self.penalty = CorrelationPenalty(2, max_width=10)

    def forward(self, x, y):
        return torch.stack([self.loss(h := self.layer(x), y), self.penalty(h, y)])


def batch():
    x = torch.randn(128, 8)
    return x, torch.hstack(
        [x[:, :2] + torch.tensor([0.1, 0.45]) * torch.randn(128, 2), torch.randn(128, 4)]
    )


@pytest.mark.parametrize("use_buffers", [False, True])
@pytest.mark.parametrize("rule", [None, get_ema_multi_avg_fn(0.9)], ids=["swa", "ema"])
def test_an_average_made_before_training_follows_the_directions(use_buffers, rule):
    model = Network()
    average = AveragedModel(model, multi_avg_fn=rule, use_buffers=use_buffers)
    for _ in range(60):
        model(*batch())
        average.update_parameters(model)
    rows = batch()
    assert_close(average.eval()(*rows), model.eval()(*rows), atol=0.1, rtol=0)
    found, expected = (
        own.loss.project(model.layer(rows[0]), rows[1]) for own in (average.module, model)
    )
    assert 0.7 < found[0].std() / expected[0].std() < 1.3


def test_an_untrained_module_can_be_stored_either_way():
    file = io.BytesIO()
    torch.save(Network().state_dict(), file)
    model = pickle.loads(pickle.dumps(Network())).double()
    model.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert model(*(view.double() for view in batch()))[0] < -1


def train_in_parallel(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.manual_seed(rank)
    model = nn.parallel.DistributedDataParallel(Network())
    optimiser = torch.optim.SGD(model.parameters(), 0.05)
    for step in range(30):
        x, y = batch()
        if step == rank:  # a batch that one process skips, and the other does not
            y = torch.ones_like(y)
        optimiser.zero_grad()
        (model(x, y)[0] + 0.1 * model(*batch()).sum()).backward()
        optimiser.step()
    torch.manual_seed(9)
    torch.save((model.eval()(*batch()), model.module.layer.weight), f"{folder}/{rank}")
    distributed.destroy_process_group()


@pytest.mark.skipif(os.name != "posix" or os.uname().sysname != "Linux", reason="names loopback")
@pytest.mark.slow
def test_two_processes_train_one_model(tmp_path):
    torch.multiprocessing.spawn(train_in_parallel, (tmp_path,), nprocs=2)
    first, second = (torch.load(tmp_path / name) for name in "01")
    assert_close(first, second)
    assert first[0][0] < -1.8


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("n_earlier", [0, 3])
def test_checkpointing_changes_neither_the_gradient_nor_the_directions(reentrant, n_earlier):
    plain, batches = Network(), [batch() for _ in range(3)]
    for _ in range(n_earlier):
        plain(*batch())
    saving = deepcopy(plain)
    sum(plain(x, y).sum() for x, y in batches).backward()
    values = (
        checkpoint(saving, x.requires_grad_(), y, use_reentrant=reentrant) for x, y in batches
    )
    sum(value.sum() for value in values).backward()
    assert_close(saving.layer.weight.grad, plain.layer.weight.grad)
    assert_close(saving.state_dict(), plain.state_dict())


def test_evaluating_before_training_measures_the_batch_and_learns_nothing():
    loss = StreamingCCALoss(2).eval()
    assert loss(*batch()) < -1
    assert_close(loss.state_dict(), StreamingCCALoss(2).state_dict())


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.filterwarnings("ignore:The features are too large")
def test_finite_single_precision_features_never_raise(seed):
    rng, loss = np.random.default_rng(seed), StreamingCCALoss(3)
    low, high = np.sort(rng.uniform(-44, 37, 2))
    for _ in range(6):
        rank, n_rows = rng.integers(1, 9), rng.choice([2, 5, 64])
        shape = [(1, 1), (1, 40), (n_rows, 1)][rng.integers(3)]
        values = rng.uniform(-1, 1, (n_rows, rank)) @ rng.uniform(-1, 1, (rank, 40))
        h = torch.tensor(values * 10 ** rng.uniform(low, high, shape), dtype=torch.float32)
        assert torch.isfinite(loss(h[:, :25], h[:, 25:]))
        assert all(torch.isfinite(buffer).all() for buffer in loss.buffers())


@pytest.mark.parametrize("size", [1e-25, 1e-15, 1e15, 1e25])
def test_features_of_any_size_are_learned_from_or_warned_of(size, recwarn):
    loss = StreamingCCALoss(2)
    values = [loss(size * x, y) for x, y in (batch() for _ in range(30))]
    assert (values[-1] < -1.7) != any("Rescale" in str(warning.message) for warning in recwarn)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_protected_attribute_keeps_its_digits_beside_bfloat16(dtype):
    penalty, origin = CorrelationPenalty(), 2020 if dtype == torch.float32 else 1.7e9
    for _ in range(40):
        time = 2 * torch.rand(128, dtype=dtype)
        value = penalty((0.1 * torch.randn(128, 8) + time[:, None]).bfloat16(), origin + time)
    assert value > 0.9 and value.dtype == torch.bfloat16


def test_one_encoder_for_both_views_stays_one(views):
    X, y = views[0][:, :5], views[1]
    encoder = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 4))
    model = clone(DeepCCA(2, x_encoder=encoder, y_encoder=encoder, random_state=0))
    model = pickle.loads(pickle.dumps(model.partial_fit(X, y))).partial_fit(X, y)
    assert model.x_encoder_ is model.y_encoder_
    assert not torch.equal(model.x_encoder_[0].weight, encoder[0].weight)


@pytest.mark.filterwarnings("ignore")
def test_fits_in_threads_agree_and_leave_the_generator_alone(views):
    def scores(_):
        model = DeepCCA(2, layer_sizes=(256, 256, 4), max_iter=1, random_state=0)
        return model.fit(*views).transform(views[0])

    before = torch.get_rng_state()
    with ThreadPoolExecutor(3) as pool:
        assert np.ptp(list(pool.map(scores, range(6))), axis=0).max() == 0
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.filterwarnings("ignore")
def test_inference_mode_changes_nothing(views):
    def scores():
        model = DeepCCA(1, layer_sizes=(8, 4), random_state=0)
        return model.partial_fit(views[0][:40], views[1][:40]).transform(views[0])

    with torch.inference_mode():
        found = scores()
    assert np.array_equal(found, scores())
