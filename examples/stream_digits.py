"""
CCA from a stream
=================

The top and bottom halves of scikit-learn's digits are two views of one image.
:class:`~skcca.StochasticRiemannianCCA` sees them 100 rows at a time, and never forms their
cross-covariance. :class:`~skcca.CanonicalRidge` without a ridge is exact CCA.
"""

from skcca import CanonicalRidge, StochasticRiemannianCCA
from skcca.datasets import load_split_digits
from skcca.metrics import canonical_correlations

X, y = load_split_digits()

model = StochasticRiemannianCCA(4, random_state=0)
for _ in range(10):  # 1,797 rows make a short stream, so it is played ten times
    for start in range(0, len(X), 100):
        model.partial_fit(X[start : start + 100], y[start : start + 100])

streamed = canonical_correlations(*model.transform(X, y))
exact = CanonicalRidge(4, k1=0, k2=0).fit(X, y).canonical_correlations_

print("component  streamed  exact CCA")
for component in range(4):
    print(f"{component + 1:9}  {streamed[component]:8.3f}  {exact[component]:9.3f}")
print(f"The stream captured {streamed.sum() / exact.sum():.1%} of the correlation.")
