from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from skcca.metrics import demographic_parity_difference
from skcca.nn import CorrelationPenalty


def mean_of_late_values(penalty, batches):
    return torch.stack([penalty(*batch) for batch in batches])[-20:].mean().item()


@pytest.mark.parametrize("dtype", [torch.bool, torch.long, torch.float32])
def test_a_binary_attribute_gives_its_multiple_correlation(dtype, device):
    """Shifting each of 4 features by 1 between equal groups gives R^2 = 1 / 2."""
    groups = torch.randint(2, (100, 256), device=device)
    features = torch.randn(100, 256, 4, device=device) + groups[..., None]
    value = mean_of_late_values(CorrelationPenalty(), zip(features, groups.to(dtype), strict=True))
    assert value == pytest.approx(0.5**0.5, abs=0.03)


def test_wide_maps_are_projected_and_keep_their_signal(device):
    penalty, pattern = CorrelationPenalty(), torch.randn(8, 16, 16, device=device)
    groups = torch.randint(2, (40, 128), device=device)
    batches = [
        (torch.randn(128, 8, 16, 16).to(device) + g[:, None, None, None] * pattern, g)
        for g in groups
    ]
    assert mean_of_late_values(penalty, batches) > 0.95
    assert penalty.state_dict()["cca.tracker.first.mean"].shape == (1000,)
    copy = CorrelationPenalty(random_state=1)
    copy.load_state_dict(penalty.state_dict())
    assert_close(copy(*batches[0]), penalty(*batches[0]))


def test_independent_features_are_hardly_penalised(device):
    batches = zip(*torch.randn(2, 60, 512, 20, device=device), strict=True)
    assert 0 <= mean_of_late_values(CorrelationPenalty(), batches) < 0.6


def test_gradients_pass_gradcheck_and_spare_the_proxy(device):
    penalty = CorrelationPenalty(2, max_width=5)
    maps = torch.randn(30, 12, 2, 2, 2, dtype=torch.float64, device=device)
    proxies = maps.flatten(2)[..., :3] + torch.randn(30, 12, 3, device=device)
    mean_of_late_values(penalty, zip(maps, proxies, strict=True))
    inputs, proxy = maps[0].clone().requires_grad_(), proxies[0].clone().requires_grad_()
    assert torch.autograd.gradcheck(lambda h: deepcopy(penalty)(h, proxy), inputs, nondet_tol=1e-12)
    penalty(inputs, proxy).backward()
    assert proxy.grad is None


def test_training_with_it_closes_a_gap(device):
    group = torch.randint(2, (8000,), device=device)
    X = torch.randn(8000, 2, device=device)
    X[:, 1] += 2 * group - 1
    y = (X[:, 0] + X[:, 1] / 2 > 0).float()

    def train(strength):
        body, head = nn.Linear(2, 1).to(device), nn.Linear(1, 1).to(device)
        penalty = CorrelationPenalty()
        optimiser = torch.optim.Adam([*body.parameters(), *head.parameters()], 0.03)
        for _ in range(150):
            rows = torch.randint(8000, (512,))
            hidden = body(X[rows])
            loss = nn.functional.binary_cross_entropy_with_logits(head(hidden)[:, 0], y[rows])
            optimiser.zero_grad()
            (loss + strength * penalty(hidden, group[rows])).backward()
            optimiser.step()
        decisions = head(body(X))[:, 0] > 0
        gap = demographic_parity_difference(decisions.cpu(), group.cpu())
        return gap, (decisions == y).float().mean()

    (plain_gap, _), (gap, accuracy) = train(0.0), train(2.0)
    assert gap < plain_gap / 3 and accuracy > 0.75


def test_weights_can_untie_the_attribute_from_a_label(device):
    label, flipped = (
        torch.rand(2, 60, 512, device=device)
        < torch.tensor([0.5, 0.1], device=device)[:, None, None]
    )
    features = torch.randn(60, 512, 3, device=device) + 3 * label[..., None]
    batches = list(zip(features, label ^ flipped, 1 + 8 * flipped, strict=True))
    assert mean_of_late_values(CorrelationPenalty(), [batch[:2] for batch in batches]) > 0.7
    assert mean_of_late_values(CorrelationPenalty(), batches) < 0.1


def test_bad_attributes_are_explained():
    with pytest.raises(ValueError, match="max_groups"):
        CorrelationPenalty()(torch.randn(3, 4), torch.tensor([0, 1, 40]))
    with pytest.raises(ValueError, match="protected has 2 rows"):
        CorrelationPenalty()(torch.randn(3, 4), torch.tensor([0, 1]))


def test_a_state_dict_without_the_sketches_loads_only_if_not_strict():
    penalty = CorrelationPenalty(2, max_width=4)
    penalty(torch.randn(50, 8), torch.randn(50, 8))
    rest = {key: value for key, value in penalty.state_dict().items() if "sketch" not in key}
    with pytest.raises(RuntimeError, match="Missing key"):
        CorrelationPenalty(2, max_width=4).load_state_dict(rest)
    assert len(CorrelationPenalty(2, max_width=4).load_state_dict(rest, False).missing_keys) == 4
