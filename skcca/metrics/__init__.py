"""Measures of correlation, variance explained, similarity of layers, retrieval and fairness."""

from ._correlation import (
    canonical_correlations,
    covariance_explained,
    proportion_of_correlation_captured,
    redundancy,
    subspace_angles,
    variance_explained,
)
from ._fairness import demographic_parity_difference, equal_opportunity_difference
from ._retrieval import retrieval_recall
from ._similarity import linear_cka, pwcca, svcca

__all__ = [
    "canonical_correlations",
    "covariance_explained",
    "demographic_parity_difference",
    "equal_opportunity_difference",
    "linear_cka",
    "proportion_of_correlation_captured",
    "pwcca",
    "redundancy",
    "retrieval_recall",
    "subspace_angles",
    "svcca",
    "variance_explained",
]
