"""
Tuning ridges on wide data
==========================

With 40 mice and 141 measurements, plain CCA finds correlations of 1 in any data, and warns that
they are forced. Only held-out rows can tell its components from real ones.
:class:`~skcca.CanonicalRidgeCV` chooses the ridges whose components hold up best.
"""

import warnings

import matplotlib.pyplot as plt
from _omics_data import load_genes_and_lipids
from sklearn.model_selection import LeaveOneOut, train_test_split

from skcca import CanonicalRidge, CanonicalRidgeCV
from skcca.plot import CorrelationsDisplay, RidgeGridDisplay

genes, lipids, _ = load_genes_and_lipids()
X, X_test, y, y_test = train_test_split(genes, lipids, test_size=12, random_state=0)

tuned = CanonicalRidgeCV(3, cv=LeaveOneOut(), scale=True).fit(X, y)
with warnings.catch_warnings(action="ignore"):
    plain = CanonicalRidge(3, k1=0, k2=0).fit(X, y)
print(f"Chosen: k1 = {tuned.k1_:.3g}, k2 = {tuned.k2_:.3g}")

figure, axes = plt.subplots(1, 3, figsize=(11, 3.6), width_ratios=[3, 2, 2], layout="constrained")
RidgeGridDisplay.from_estimator(tuned, ax=axes[0])
for ax, model, title in zip(axes[1:], (plain, tuned), ("Plain CCA", "Tuned"), strict=True):
    CorrelationsDisplay.from_estimator(model, X_test, y_test, ax=ax)
    ax.set(title=title, ylim=(-0.6, 1.05))
plt.show()
