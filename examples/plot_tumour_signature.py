"""
A signature of tumour subtypes from three assays
================================================

Which few microRNAs, genes and proteins vary together, and tell the subtypes apart?
"""

import matplotlib.pyplot as plt
from _omics_data import load_tumours
from sklearn.model_selection import GridSearchCV, KFold

from skcca import MultiviewCCA, plot
from skcca.stats import selection_frequency, summary

X, X_new, subtypes, _ = load_tumours()
views = {name: X.filter(like=f"{name}:").columns for name in ("mirna", "mrna", "protein")}
model = MultiviewCCA(2, views=views, target_type="labels")
folds = KFold(shuffle=True, random_state=0)  # the rows are sorted by subtype
summary(model, X, cv=folds, n_permutations=199, random_state=0)

# %%
# The signature, with how often each feature is chosen again from a random half of the tumours.
search = GridSearchCV(model, {"n_nonzero": [1, 2, 4, 8, 16]}, scoring="neg_log_loss", cv=folds)
model = search.fit(X, subtypes).best_estimator_
print(selection_frequency(model, X, subtypes, n_resamples=30, random_state=0))
print("Tumours whose proteins were not measured:", model.predict(X_new)[:5])

# %%
figure, axes = plt.subplots(2, 2, figsize=(11, 11), layout="constrained")
plot.SparsityPathDisplay.from_estimator(search, ax=axes[0, 0])
plot.SamplesDisplay.from_estimator(model, X, subtypes, ax=axes[0, 1])
plot.SelectedLoadingsDisplay.from_estimator(model, top=10, ax=axes[1, 0])
plot.CorrelationCircleDisplay.from_estimator(model, ax=axes[1, 1])
plot.CrossCorrelationsDisplay.from_estimator(model, X)
plt.show()
