"""
Sparse features that ignore clutter
===================================

Digits lie under stripes that have nothing to do with their class, and hold most of the
variance. Unsupervised features spend themselves on the stripes.
:class:`~skcca.SparseCovarianceCoder` sees the labels in training, and its atoms are digits.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcca import SparseCovarianceCoder
from skcca.plot import AtomsDisplay, ConvergenceDisplay

digits, rng = load_digits(), np.random.default_rng(0)
stripes = rng.normal(0, 8, (1797, 8, 1)) + rng.normal(0, 8, (1797, 1, 8))
X = (digits.images + stripes).reshape(1797, 64)
X, X_test, y, y_test = train_test_split(X, digits.target, random_state=0)

pca, coder = PCA(16), SparseCovarianceCoder(16, random_state=0)
accuracies = [
    make_pipeline(features, StandardScaler(), LogisticRegression()).fit(X, y).score(X_test, y_test)
    for features in (pca, coder)
]

figure, axes = plt.subplots(1, 4, figsize=(11, 3), layout="constrained")
AtomsDisplay(X[:16].reshape(-1, 8, 8)).plot(axes[0])
AtomsDisplay(pca.components_.reshape(-1, 8, 8)).plot(axes[1])
AtomsDisplay.from_estimator(coder, ax=axes[2])
ConvergenceDisplay.from_estimator(coder, ax=axes[3])
titles = "Inputs", f"PCA: accuracy {accuracies[0]:.2f}", f"Atoms: accuracy {accuracies[1]:.2f}"
for ax, title in zip(axes, (*titles, "Training the coder"), strict=True):
    ax.set_title(title)
plt.show()
