"""
Tuning ridges on wide data
==========================

With 40 mice and 141 measurements, plain CCA finds correlations of 1 in any data, and warns that
they cannot be told from noise. The default ridges avoid that with no search.
:class:`~skcca.CanonicalRidgeCV` shows how the held-out correlations depend on both of them.
"""

import warnings

import matplotlib.pyplot as plt
from _omics_data import load_genes_and_lipids
from sklearn.model_selection import LeaveOneOut, train_test_split

from skcca import CanonicalRidge, CanonicalRidgeCV
from skcca.plot import CorrelationsDisplay, RidgeGridDisplay

genes, lipids, _ = load_genes_and_lipids()
X, X_test, y, y_test = train_test_split(genes, lipids, test_size=12, random_state=0)

tuned = CanonicalRidgeCV(3, cv=LeaveOneOut()).fit(X, y)
with warnings.catch_warnings(action="ignore"):
    plain = CanonicalRidge(3, k1=0, k2=0).fit(X, y)
default = CanonicalRidge(3).fit(X, y)
for name, model in (("Searched", tuned), ("Default", default)):
    print(f"{name}: k1 = {model.k1_:.3g}, k2 = {model.k2_:.3g}")

figure, axes = plt.subplots(1, 3, figsize=(11, 3.6), width_ratios=[3, 2, 2], layout="constrained")
RidgeGridDisplay.from_estimator(tuned, ax=axes[0])
for ax, model, title in zip(axes[1:], (plain, default), ("Plain CCA", "Default"), strict=True):
    CorrelationsDisplay.from_estimator(model, X_test, y_test, ax=ax)
    ax.set(title=title, ylim=(-0.6, 1.05))
plt.show()
