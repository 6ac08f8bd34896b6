"""Pictures of fitted models, in scikit-learn's Display style. Needs the extra ``plot``.

Each class's ``from_estimator`` draws and returns a display. It keeps the data as attributes,
its matplotlib objects as ``ax_`` and ``figure_``, and ``plot(ax)`` draws it again.
"""

from .._extras import require_extra as _require_extra

_require_extra("matplotlib.pyplot", "plot", "skcca.plot")

from ._features import AtomsDisplay, CorrelationCircleDisplay, LoadingsDisplay  # noqa: E402
from ._scores import CorrelationsDisplay, PairedScoresDisplay  # noqa: E402
from ._training import ConvergenceDisplay, RidgeGridDisplay  # noqa: E402

__all__ = [
    "AtomsDisplay",
    "ConvergenceDisplay",
    "CorrelationCircleDisplay",
    "CorrelationsDisplay",
    "LoadingsDisplay",
    "PairedScoresDisplay",
    "RidgeGridDisplay",
]
