"""
Cross-view retrieval
====================

Given the top half of a digit, find its bottom half among 600. Unweighted scores let the many
weak components drown the few strong ones. ``correlation_power`` weights each by its correlation.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import train_test_split

from skcca import CanonicalRidge
from skcca.datasets import load_split_digits
from skcca.metrics import retrieval_recall

X, X_test, y, y_test = train_test_split(*load_split_digits(), test_size=600, random_state=0)
model = CanonicalRidge().fit(X, y)

figure, (curves, pictures) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
powers = np.linspace(0, 4, 9)
scores = [model.set_params(correlation_power=p).transform(X_test, y_test) for p in powers]
for k in (20, 5, 1):
    curves.plot(powers, [retrieval_recall(*pair, k) for pair in scores], "o-", label=f"Top {k}")
curves.set(xlabel="correlation_power", ylabel="Recall on test rows", ylim=(0, 0.8))
curves.legend(loc="upper center", ncols=3)

queries, candidates = model.set_params(correlation_power=1).transform(X_test, y_test)
nearest = np.argsort(-cosine_similarity(queries[:5], candidates))[:, :4]
rows = [
    [np.pad(np.append(X_test[i], y_test[j]).reshape(8, 8), 1) for j in (i, *matches)]
    for i, matches in enumerate(nearest)
]
pictures.imshow(np.block(rows), cmap="gray_r")
pictures.axvline(9.5, color="C3")
pictures.set(xticks=[], yticks=[], title="True image | with the four nearest bottom halves")
plt.show()
