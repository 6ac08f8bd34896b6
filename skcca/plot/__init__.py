"""Pictures of fitted models, in scikit-learn's Display style. Needs the extra ``plot``.

Each class's ``from_estimator`` draws and returns a display. It keeps the data as attributes,
its matplotlib objects as ``ax_`` and ``figure_``, and ``plot(ax)`` draws it again.
"""

from .._extras import require_extra as _require_extra

_require_extra("matplotlib.pyplot", "plot", "skcca.plot")

from ._atoms import AtomsDisplay  # noqa: E402
from ._heat_map import CrossCorrelationsDisplay  # noqa: E402
from ._loadings import CorrelationCircleDisplay, LoadingsDisplay, SelectedLoadingsDisplay  # noqa: E402
from ._scores import CorrelationsDisplay, PairedScoresDisplay, SamplesDisplay  # noqa: E402
from ._training import ConvergenceDisplay, RidgeGridDisplay, SparsityPathDisplay  # noqa: E402

__all__ = [
    "AtomsDisplay",
    "ConvergenceDisplay",
    "CorrelationCircleDisplay",
    "CorrelationsDisplay",
    "CrossCorrelationsDisplay",
    "LoadingsDisplay",
    "PairedScoresDisplay",
    "RidgeGridDisplay",
    "SamplesDisplay",
    "SelectedLoadingsDisplay",
    "SparsityPathDisplay",
]
