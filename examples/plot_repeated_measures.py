"""
Repeated measures
=================

Blood cells from each of 12 people were stimulated in up to four ways. People differ more than the
stimulations do, so each person's mean is taken off before the genes are chosen.
"""

import matplotlib.pyplot as plt
from _omics_data import load_stimulations
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline

from skcca import SparseCCA, plot
from skcca.preprocessing import GroupCenterer

X, y = load_stimulations()
subjects, genes = X["subject"], X.drop(columns="subject")
plain = SparseCCA(n_nonzero_x=30, target_type="labels")
centred = make_pipeline(GroupCenterer("subject"), plain).set_output(transform="pandas")
for name, model, rows in (("As measured", plain, genes), ("Centred", centred, X)):
    found = cross_val_predict(model, rows, y, groups=subjects, cv=LeaveOneGroupOut())
    print(f"{name}: {sum(found != y)} errors in {len(y)} samples of new subjects")

# %%
plot.SamplesDisplay.from_estimator(centred.fit(X, y), X, y)
plt.show()
