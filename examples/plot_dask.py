"""
Fitting on Dask arrays
======================

Each chunk is reduced to its moments where it lives, and only those travel. This example runs
on Dask's threads. To use a cluster, create a ``distributed.Client`` first; nothing else changes.
"""

import dask.array as da
import matplotlib.pyplot as plt

from skcca import CanonicalRidge
from skcca.plot import CorrelationsDisplay

rng = da.random.default_rng(0)
signals = rng.standard_normal((400_000, 3), chunks=(50_000, -1)) * [0.5, 0.25, 0.1]
X, y = (
    signals @ rng.standard_normal((3, width))
    + rng.standard_normal((400_000, width), chunks=(50_000, -1))
    for width in (40, 30)
)
y = y.rechunk((80_000, 10))  # the views need not be chunked alike

model = CanonicalRidge(6).fit(X[:350_000], y[:350_000])

scores = model.transform(X)
print("Nothing is computed until it is asked for:", scores)
print("Standard deviations:", scores.std(axis=0).compute().round(2))

CorrelationsDisplay.from_estimator(model, X[350_000:], y[350_000:])
plt.show()
