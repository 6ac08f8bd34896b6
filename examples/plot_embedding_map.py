"""
From one embedding space to another
===================================

An index was built with one sentence encoder, and queries now come from a newer one. A few hundred
texts that both have encoded are enough to learn a map from the new space to the old.

With ``SKCCA_DATA`` set, the vectors are those of E5 and MiniLM. Otherwise they are generated.
"""

import os
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import RidgeCV

from skcca import CanonicalRidge
from skcca.metrics import retrieval_recall

if folder := os.environ.get("SKCCA_DATA"):
    vectors = np.load(Path(folder) / "embeddings.npz")
    new, old = vectors["e5"], vectors["minilm"]
else:
    print("SKCCA_DATA is not set, so the embeddings are generated.")
    rng = np.random.default_rng(0)
    meanings = rng.normal(size=(2500, 100)) / np.arange(1, 101)
    new, old = meanings @ rng.normal(size=(2, 100, 384)) + rng.normal(0, 0.5, (2, 2500, 384))

sizes, test = [50, 100, 200, 400, 1000], slice(2000, None)
models = {"CanonicalRidge": CanonicalRidge(), "RidgeCV": RidgeCV(np.logspace(-3, 4, 15))}
_, ax = plt.subplots(layout="constrained")
for name, model in models.items():
    mapped = [model.fit(new[:size], old[:size]).predict(new[test]) for size in sizes]
    recalls = [retrieval_recall(queries, old[test], 1) for queries in mapped]
    print(name, np.round(recalls, 2))
    ax.semilogx(sizes, recalls, marker="o", label=name)
ax.set(xlabel="Texts encoded by both models", ylabel="Queries that find their own old vector")
ax.legend()
plt.show()
