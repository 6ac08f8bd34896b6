"""
An omics analysis, from a confound to a table for a paper
=========================================================

Which patterns of gene expression go with which patterns of fatty acids, apart from the mice's
genotype? How many of them are real, and how sure are their loadings?
"""

import matplotlib.pyplot as plt
from _omics_data import load_genes_and_lipids
from sklearn.model_selection import RepeatedKFold

from skcca import CanonicalRidge
from skcca.plot import CorrelationCircleDisplay, LoadingsDisplay, PairedScoresDisplay
from skcca.stats import bootstrap, summary

genes, lipids, genotype = load_genes_and_lipids()

# %%
# Genotype moves both views, and would make a component of its own. Join it to the genes, and
# name it as a confound.

X = genes.join(genotype.eq("wt").rename("wild_type"))
model = CanonicalRidge(3, confounds="wild_type").fit(X, lipids)

# %%
# With so few mice, a training correlation near 1 is no evidence in itself. The held-out
# correlations and the p-values are. ``table.to_frame()`` has the same numbers for export.

table = summary(model, X, lipids, cv=RepeatedKFold(n_repeats=5, random_state=0), random_state=0)

# %%
# 95% intervals: for each correlation in new mice, and for the first component's loadings.

intervals = bootstrap(model, X, lipids, 299, random_state=0)
print(intervals)

figure, axes = plt.subplots(2, 2, figsize=(9, 8), layout="constrained")
PairedScoresDisplay.from_estimator(model, X, lipids, hue=genotype, ax=axes[0, 0])
CorrelationCircleDisplay.from_estimator(model, ax=axes[0, 1])
for view, ax in zip(("X", "y"), axes[1], strict=True):
    LoadingsDisplay.from_estimator(model, view=view, top=10, bootstrap=intervals, ax=ax)
plt.show()
