"""DeepCCA on split MNIST, and the cost of its loss. Needs the extra torch."""

import torch
from _common import compare_times, report, run_sections, seconds

from skcca import CanonicalRidge
from skcca.datasets import fetch_split_images
from skcca.nn import DeepCCA, StreamingCCALoss


def train(models):
    training, test = fetch_split_images(), fetch_split_images(subset="test")
    report("", "test sum", "seconds", "epochs")
    for name, model in models.items():
        spent = seconds(lambda model=model: model.fit(*training))
        report(name, model.score(*test), spent, getattr(model, "n_iter_", ""))


def accuracy():
    """the top 10 test correlations, on directions fitted to training rows"""
    train({"linear CCA": CanonicalRidge(10), "DeepCCA": DeepCCA(10, random_state=0)})


def wide():
    """the same with 1,024 features a view and batches of 100"""
    model = DeepCCA(10, layer_sizes=(512, 512, 1024), random_state=0)
    train({"DeepCCA": model})
    print("held-out sum by epoch:", model.objective_history_.round(3))


def batch_loss(h1, h2, n_components=10):
    """The loss of Andrew et al. (2013), with the ridge that a singular batch needs."""
    white = []
    for h in (h1, h2):
        h = h - h.mean(dim=0)
        values, vectors = torch.linalg.eigh(h.T @ h / len(h) + 1e-3 * torch.eye(h.shape[1]))
        white.append(h @ vectors * values.rsqrt())
    return -torch.linalg.svdvals(white[0].T @ white[1] / len(h1))[:n_components].sum()


def speed():
    """ten forward and backward steps of the loss alone, at width 1,024 and batch 100"""
    batches = [torch.randn(2, 100, 1024, requires_grad=True) for _ in range(10)]

    def steps(loss):
        return lambda: [loss(*batch).backward() for batch in batches]

    compare_times(
        {"streaming": steps(StreamingCCALoss(10)), "eigendecomposition": steps(batch_loss)}, 5
    )


if __name__ == "__main__":
    run_sections(__doc__, accuracy, wide, speed)
