"""
An omics analysis, from tuning to loadings
==========================================

Which patterns of gene expression go with which patterns of fatty acids, how many of them are
real, and how sure are their loadings?
"""

import matplotlib.pyplot as plt
from _omics_data import load_genes_and_lipids
from sklearn.model_selection import LeaveOneOut

from skcca import CanonicalRidge, CanonicalRidgeCV
from skcca.metrics import redundancy
from skcca.plot import CorrelationCircleDisplay, LoadingsDisplay, PairedScoresDisplay
from skcca.stats import bootstrap, permutation_test

genes, lipids, genotype = load_genes_and_lipids()

# %%
# Tune the ridges. Standardising puts genes and lipids of all sizes on one footing.

model = CanonicalRidgeCV(3, cv=LeaveOneOut(), scale=True).fit(genes, lipids)
print(model.best_params_, f"held-out sum {model.best_score_:.2f}")
print(
    "Share of the lipids' variance in each gene score:",
    redundancy(model, genes, lipids)[1].round(2),
)

# %%
# Count the real components. Tuned ridges have seen the pairing, which would flatter the
# p-values a little. ``"auto"`` looks at each view alone, so the test stays valid.

untuned = CanonicalRidge(6, k1="auto", k2="auto", scale=True)
print(permutation_test(untuned, genes, lipids, random_state=0))

# %%
# Read the first components, with 95% intervals on the loadings. With so few mice, a training
# correlation near 1 is no evidence in itself; the held-out sum and the p-values are.

intervals = bootstrap(model, genes, lipids, 299, random_state=0)
figure, axes = plt.subplots(2, 2, figsize=(9, 8), layout="constrained")
PairedScoresDisplay.from_estimator(model, genes, lipids, hue=genotype, ax=axes[0, 0])
CorrelationCircleDisplay.from_estimator(model, ax=axes[0, 1])
for view, ax in zip(("X", "y"), axes[1], strict=True):
    LoadingsDisplay.from_estimator(model, view=view, top=10, bootstrap=intervals, ax=ax)
plt.show()
