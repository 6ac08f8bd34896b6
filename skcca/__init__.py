"""Streaming canonical correlation analysis and multi-view learning for scikit-learn."""

from ._multiview.estimator import MultiviewCCA
from ._multiview.sparse_cca import SparseCCA
from ._ridge.cv import CanonicalRidgeCV
from ._ridge.estimator import CanonicalRidge
from ._ridge.probabilistic import ProbabilisticCanonicalRidge
from ._sparse_coder.estimator import SparseCovarianceCoder
from ._stochastic.estimator import StochasticRiemannianCCA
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
