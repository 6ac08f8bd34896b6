"""
Tuning a stream, and meeting a new class
========================================

A stock ``GridSearchCV`` sweeps the step size and both ridges on a sample of the rows. The chosen
model then feeds a classifier, batch by batch, while a class that nobody foresaw arrives.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from skcca import CanonicalRidge, StochasticRiemannianCCA
from skcca.pipeline import make_streaming_pipeline

rng = np.random.default_rng(0)
centres, clutter = rng.standard_normal((9, 60)), rng.standard_normal((10, 60))


def batch(n_rows, n_classes):
    labels = rng.integers(n_classes, size=n_rows)
    noise = rng.standard_normal((n_rows, 10)) @ clutter + 1.5 * rng.standard_normal((n_rows, 60))
    return centres[labels] + noise, labels


# %%
# ``fit`` makes one pass here, as the stream will.
grid = {"step_size": [0.3, 1, 10], "k1": [1, 1e5], "k2": [1, 1e3]}
model = StochasticRiemannianCCA(random_state=0)
search = GridSearchCV(model, grid).fit(*batch(9000, 8))
for params, score in zip(*map(search.cv_results_.get, ("params", "mean_test_score")), strict=True):
    print(f"{score:.3f}", params)

# %%
# The pipeline keeps the scores' axes steady, so the classifier can follow them. It forgets old
# rows, whose scores came from a poorer model. A batch with a new label names it in ``classes``.
features = clone(search.best_estimator_).set_params(n_components=6)  # a fixed width
classifier = CanonicalRidge(half_life=2000)
pipeline = make_streaming_pipeline(features, classifier)
X_test, y_test = batch(3000, 9)
accuracies = []
for step in range(24):
    X, y = batch(500, 8 if step < 10 else 9)
    pipeline.partial_fit(X, y, classes=np.unique(y))
    is_right = pipeline.predict(X_test) == y_test
    accuracies.append([is_right[y_test < 8].mean(), is_right[y_test == 8].mean()])

plt.plot(500 * np.arange(1, 25), accuracies, label=["first eight classes", "new class"])
plt.xlabel("Rows seen")
plt.ylabel("Held-out accuracy")
plt.legend()
plt.show()
