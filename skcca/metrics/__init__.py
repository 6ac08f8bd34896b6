"""Measures of two-view models: correlation, variance explained, retrieval and fairness."""

from ._correlation import (
    canonical_correlations,
    proportion_of_correlation_captured,
    redundancy,
    subspace_angles,
    variance_explained,
)
from ._fairness import demographic_parity_difference, equal_opportunity_difference
from ._retrieval import retrieval_recall

__all__ = [
    "canonical_correlations",
    "demographic_parity_difference",
    "equal_opportunity_difference",
    "proportion_of_correlation_captured",
    "redundancy",
    "retrieval_recall",
    "subspace_angles",
    "variance_explained",
]
