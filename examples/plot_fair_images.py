"""
Keeping a network from using colour
===================================

This stands in for the face data of Meng, Chakraborty and Singh (2021). The task is to tell the
digits 5 to 9 from 0 to 4. In training, a red or green tint gives the answer away for 95% of the
images. In the test images the tie is broken, so a network that leans on colour misses far more
positives of one colour than of the other: its DEO is large.

:class:`~skcca.nn.CorrelationPenalty` on the early layers takes the colour out. With so strong a
tie, correlating with the label is correlating with the colour. So the penalty weights the rows
to make the two independent. Those weights alone, on the classifier's loss, are the control: compare
the penalty with that, and not only with plain training. The example needs the extra ``torch``.
"""

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

from skcca.metrics import equal_opportunity_difference
from skcca.nn import CorrelationPenalty


def paint(images, red):
    """Return the red and green channels of tinted images."""
    return images[:, None] * (0.6 + 0.4 * torch.stack([red, ~red], dim=1))[:, :, None, None]


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        first, second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.branch = nn.Sequential(first, nn.BatchNorm2d(width), nn.ReLU(), second)

    def forward(self, maps):
        return torch.relu(maps + self.branch(maps))


def train(images, labels, red, reweighted, strength):
    early = nn.Sequential(nn.Conv2d(2, 8, 3, padding=1), Residual(8))
    network = nn.Sequential(early, Residual(8), nn.Flatten(), nn.Linear(8 * 64, 2))
    cells = 2 * labels + red
    weights = 1 / cells.bincount()[cells]
    penalties = [CorrelationPenalty(1) for _ in early]
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 300)
    for rows in torch.randint(len(images), (300, 128)):
        maps, penalty = paint(images[rows], red[rows]), 0
        for layer, layer_penalty in zip(early, penalties, strict=True):
            maps = layer(maps)
            penalty += layer_penalty(maps, red[rows], weights[rows]) if strength else 0
        losses = nn.functional.cross_entropy(network[1:](maps), labels[rows], reduction="none")
        shares = weights[rows] if reweighted else torch.ones(len(rows))
        loss = losses @ shares / shares.sum() + strength * penalty
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return network.eval()


torch.manual_seed(0)
digits, order = load_digits(), torch.randperm(1797)
images = torch.tensor(digits.images, dtype=torch.float32)[order] / 16
labels = torch.tensor(digits.target >= 5).long()[order]
red = (labels[:1200] == 1) ^ (torch.rand(1200) < 0.05)

# Every test image is shown in both colours.
test_red, test_labels = torch.arange(2 * 597) < 597, labels[1200:].repeat(2)
test_images = paint(images[1200:].repeat(2, 1, 1), test_red)

ways = {"Plain": (False, 0), "Weighted loss": (True, 0), "Penalty": (False, 1), "Both": (True, 1)}
results = {}
for name, way in ways.items():
    runs = []
    for seed in range(3):
        torch.manual_seed(seed)
        predicted = train(images[:1200], labels[:1200], red, *way)(test_images).argmax(dim=1)
        gap = equal_opportunity_difference(test_labels, predicted, test_red)
        runs.append([(predicted == test_labels).float().mean().item(), gap])
    results[name] = np.mean(runs, axis=0)
    (accuracy, gap), (_, spread) = results[name], np.ptp(runs, axis=0)
    print(
        f"{name}: accuracy {accuracy:.3f}, DEO {gap:.3f}, which spans {spread:.3f} over three seeds"
    )

figure, (samples, bars) = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
shown = nn.functional.pad(paint(images[:24], red[:24]), (1, 1, 1, 1, 0, 1))
samples.imshow(shown.reshape(4, 6, 3, 10, 10).permute(0, 3, 1, 4, 2).reshape(40, 60, 3))
samples.set(xticks=[], yticks=[], title="Training images")
for offset, (name, values) in zip((-0.3, -0.1, 0.1, 0.3), results.items(), strict=True):
    bars.bar_label(bars.bar(np.arange(2) + offset, values, 0.2, label=name), fmt="%.2f", fontsize=8)
bars.set(xticks=[0, 1], xticklabels=["Accuracy", "DEO"], ylim=(0, 1.05), title="Test images")
bars.legend()
plt.show()
