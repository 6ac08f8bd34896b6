"""Streaming canonical correlation analysis and multi-view learning for scikit-learn."""

from ._multiview import MultiviewCCA
from ._probabilistic import ProbabilisticCanonicalRidge
from ._ridge import CanonicalRidge
from ._ridge_cv import CanonicalRidgeCV
from ._sparse_cca import SparseCCA
from ._sparse_coder import SparseCovarianceCoder
from ._stochastic import StochasticRiemannianCCA
from ._storage import solution_3  # noqa: F401  (which lets the codec solve old pickles)
from ._version import __version__ as __version__

__all__ = [
    "CanonicalRidge",
    "CanonicalRidgeCV",
    "MultiviewCCA",
    "ProbabilisticCanonicalRidge",
    "SparseCCA",
    "SparseCovarianceCoder",
    "StochasticRiemannianCCA",
]
