"""Significance tests and confidence intervals for canonical correlations."""

from ._bootstrap import BootstrapResult, Interval, bootstrap
from ._parametric import OverallTest, SignificanceResult, significance_test
from ._permutation import PermutationResult, permutation_test

__all__ = [
    "BootstrapResult",
    "Interval",
    "OverallTest",
    "PermutationResult",
    "SignificanceResult",
    "bootstrap",
    "permutation_test",
    "significance_test",
]
