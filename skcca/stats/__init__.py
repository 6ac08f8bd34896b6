"""Significance tests, held-out estimates and confidence intervals for canonical correlations."""

from ._bootstrap import BootstrapResult, Interval, bootstrap
from ._held_out import CrossValidationResult, cross_validated_correlations
from ._novelty import NoveltyResult, novelty_test
from ._parametric import OverallTest, SignificanceResult, significance_test
from ._permutation import PermutationResult, permutation_test
from ._selection import SelectionResult, selection_frequency
from ._summary import MultiviewSummaryResult, SummaryResult, summary

__all__ = [
    "BootstrapResult",
    "CrossValidationResult",
    "Interval",
    "MultiviewSummaryResult",
    "NoveltyResult",
    "OverallTest",
    "PermutationResult",
    "SelectionResult",
    "SignificanceResult",
    "SummaryResult",
    "bootstrap",
    "cross_validated_correlations",
    "novelty_test",
    "permutation_test",
    "selection_frequency",
    "significance_test",
    "summary",
]
