"""
Calibrating spectra
===================

Predict protein from near-infrared spectra with no tuning, flag an odd sample, and carry the
calibration over to a second instrument.
"""

import matplotlib.pyplot as plt
import numpy as np
from _spectra_data import load_spectra
from sklearn.cross_decomposition import PLSRegression
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict

from skcca import CanonicalRidge
from skcca.plot import LoadingsDisplay
from skcca.stats import novelty_test

wavelengths, spectra, on_second, protein = load_spectra()
folds = KFold(5, shuffle=True, random_state=0)
pls = GridSearchCV(PLSRegression(), {"n_components": range(1, 21)}, cv=folds)
for name, model in {"Tuned PLS": pls, "CanonicalRidge()": CanonicalRidge()}.items():
    predicted = cross_val_predict(model, spectra, protein, cv=folds)
    print(f"{name}: cross-validated error of {rmse(protein, predicted):.3f}% protein")

# %%
train, test = next(folds.split(spectra))
model = CanonicalRidge().fit(spectra[train], protein[train])
left, right = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")[1]
left.plot(protein, predicted, "o", protein, protein, "-")
left.set(xlabel="Measured protein (%)", ylabel="Predicted when held out (%)")
LoadingsDisplay.from_estimator(model, positions=wavelengths, ax=right)
right.set_xlabel("Wavelength (nm)")
plt.show()

# %%
# The first new sample gets a narrow band that no training sample has.
new = spectra[test]
new[0] += 0.02 * np.exp(-0.5 * ((wavelengths - 1800) / 8) ** 2)
print("Flagged:", np.flatnonzero(novelty_test(model, spectra[train], new).p_value < 0.02))

# %%
# Samples that were measured on both instruments teach a map from the second to the first.
transfer = CanonicalRidge().fit(on_second[train], spectra[train])
for name, rows in {"as is": on_second[test], "mapped": transfer.predict(on_second[test])}.items():
    print(f"Second instrument, {name}: error of {rmse(protein[test], model.predict(rows)):.3f}%")
