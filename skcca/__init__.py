"""Streaming canonical correlation analysis and multi-view learning for scikit-learn."""

from importlib.metadata import PackageNotFoundError as _NotInstalled
from importlib.metadata import version as _version

from ._multiview import MultiviewCCA
from ._probabilistic import ProbabilisticCanonicalRidge
from ._ridge import CanonicalRidge
from ._ridge_cv import CanonicalRidgeCV
from ._sparse_cca import SparseCCA
from ._sparse_coder import SparseCovarianceCoder
from ._stochastic import StochasticRiemannianCCA

try:
    __version__ = _version("skcca")
except _NotInstalled:
    __version__ = "unknown"

__all__ = [
    "CanonicalRidge",
    "CanonicalRidgeCV",
    "MultiviewCCA",
    "ProbabilisticCanonicalRidge",
    "SparseCCA",
    "SparseCovarianceCoder",
    "StochasticRiemannianCCA",
]
