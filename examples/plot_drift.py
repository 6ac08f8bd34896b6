"""
Tracking drift
==============

The relation between the views changes twice. A model that never forgets ends up with a blend
of all three. With ``half_life``, old rows fade: a short one recovers sooner, and is noisier.
"""

from itertools import chain

import matplotlib.pyplot as plt

from skcca import CanonicalRidge, StochasticRiemannianCCA
from skcca.datasets import stream_paired_views

models = {
    "CanonicalRidge, no forgetting": CanonicalRidge(1),
    "CanonicalRidge, half_life=300": CanonicalRidge(1, half_life=300),
    "CanonicalRidge, half_life=2000": CanonicalRidge(1, half_life=2000),
    "StochasticRiemannianCCA, half_life=2000": StochasticRiemannianCCA(
        1, half_life=2000, random_state=0
    ),
}
regimes = (
    stream_paired_views(12_000, 20, 20, batch_size=500, correlations=(0.9,), random_state=seed)
    for seed in range(3)
)

# Each batch is scored before it is learned from.
batches, scores = chain(*regimes), []
first = next(batches)
for model in models.values():
    model.partial_fit(*first)
for X, y in batches:
    scores.append([model.score(X, y) for model in models.values()])
    for model in models.values():
        model.partial_fit(X, y)

figure, ax = plt.subplots(figsize=(7.5, 4), layout="constrained")
ax.plot(range(500, 36_000, 500), scores, label=list(models))
ax.set(xlabel="Rows seen", ylabel="Correlation on the next batch")
figure.legend(loc="outside upper center", ncols=2, fontsize="small")
plt.show()
