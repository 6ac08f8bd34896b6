"""
From CCA to PLS
===============

With no ridge, the weights chase any pixel that happens to correlate, however rarely it is
lit. With infinite ridges they follow covariance, as in PLS. Held-out rows prefer something
in between. The model is fitted once: changing ``k1`` and ``k2`` does not need the data.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import train_test_split

from skcca import CanonicalRidge
from skcca.datasets import load_split_digits
from skcca.plot import AtomsDisplay

X, X_test, y, y_test = train_test_split(*load_split_digits(), train_size=150, random_state=0)
model = CanonicalRidge(4).fit(X, y)

ridges = np.logspace(-4, 4, 33)
scores = [
    [model.set_params(k1=k, k2=k).score(*rows) for rows in ((X, y), (X_test, y_test))]
    for k in ridges
]

shown = {"CCA, k = 0": 0, "k = 1": 1, "PLS, k = inf": np.inf}
figure, axes = plt.subplot_mosaic(
    [["path"] * 3, list(shown)], height_ratios=[2, 1], figsize=(7.5, 5), layout="constrained"
)
axes["path"].semilogx(ridges, scores, label=["Training", "Held out"])
axes["path"].set(xlabel="k1 = k2", ylabel="Sum of 4 correlations")
axes["path"].legend()
for title, k in shown.items():
    AtomsDisplay.from_estimator(model.set_params(k1=k, k2=k), (4, 8), ax=axes[title])
    axes[title].set(frame_on=True)
    axes[title].set_title(f"Top-half weights: {title}", fontsize="medium")
plt.show()
