"""CorrelationPenalty on Adult, where sex is unknown for the classifier's training rows.

Needs the extra torch, and adult.csv.gz (UCI's training file, with a header) in the folder
that SKCCA_DATA names. Each seed splits the rows anew: 8,000 train the proxy, 15,561 train
the classifier, 3,000 choose the penalty's strength and 6,000 test.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from _common import report
from joblib import Parallel, delayed
from torch import nn

from skcca.metrics import demographic_parity_difference, equal_opportunity_difference
from skcca.model_selection import select_fair_model
from skcca.nn import CorrelationPenalty

STRENGTHS = (0.0, 0.01, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.5, 1.0)
#: The majority class has 89% of the best accuracy, so the usual share of 0.9 is too lax.
SHARE = 0.985


def load():
    table = pd.read_csv(Path(os.environ["SKCCA_DATA"]) / "adult.csv.gz")
    income, sex = table.pop("income").str.contains(">"), table.pop("sex") == "Male"
    features = pd.get_dummies(table.drop(columns="fnlwgt"))
    return [torch.tensor(part.to_numpy(dtype=np.float32)) for part in (features, income, sex)]


def train(X, y, proxy_features=None, strength=0.0):
    body = nn.Sequential(nn.Linear(X.shape[1], 64), nn.ReLU(), nn.Linear(64, 16))
    network, penalty = nn.Sequential(body, nn.Linear(16, 1), nn.Flatten(0)), CorrelationPenalty()
    optimiser = torch.optim.AdamW(network.parameters(), 2e-3, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 12)
    for _ in range(12):
        for rows in torch.randperm(len(X)).split(256):
            hidden = body(X[rows])
            loss = nn.functional.binary_cross_entropy_with_logits(network[1:](hidden), y[rows])
            if strength:
                loss = loss + strength * penalty(hidden, proxy_features[rows])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        schedule.step()
    return network.requires_grad_(False)


def measure(network, X, y, sex):
    predicted = (network(X) > 0).float()
    return (
        (predicted == y).float().mean().item(),
        demographic_parity_difference(predicted, sex),
        equal_opportunity_difference(y, predicted, sex),
    )


def curve(seed):
    """Return accuracy, DDP and DEO, of shape (strengths, validation and test, 3)."""
    X, y, sex = load()
    torch.manual_seed(seed)
    other, training, *held_out = torch.randperm(len(X)).split([8000, len(X) - 17_000, 3000, 6000])
    numeric = X.max(dim=0).values > 1
    X[:, numeric] = ((X - X[training].mean(dim=0)) / X[training].std(dim=0))[:, numeric]
    proxy_features = train(X[other], sex[other])(X[training]).sigmoid()
    results = []
    for strength in STRENGTHS:
        torch.manual_seed(seed)
        network = train(X[training], y[training], proxy_features, strength)
        results.append([measure(network, X[rows], y[rows], sex[rows]) for rows in held_out])
    return results


if __name__ == "__main__":
    validation, test = np.moveaxis(Parallel(n_jobs=2)(map(delayed(curve), range(5))), 2, 0)
    report("test rows, mean of five seeds", "accuracy", "DDP", "DEO")
    for strength, row in zip(STRENGTHS, test.mean(axis=0), strict=True):
        report(f"strength {strength}", *row)
    accuracy, ddp, _ = validation.mean(axis=0).T
    best = select_fair_model({"accuracy": accuracy, "ddp": ddp}, unfairness="ddp", share=SHARE)
    plain, fair = test.mean(axis=0)[[0, best]]
    print(
        f"The validation rows choose strength {STRENGTHS[best]}. It cuts DDP by "
        f"{1 - fair[1] / plain[1]:.0%} for {100 * (plain[0] - fair[0]):.2f} points of accuracy."
    )
