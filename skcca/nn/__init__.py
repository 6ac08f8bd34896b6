"""Deep CCA and fair training on a streaming CCA solver. Needs the extra ``torch``."""

from .._extras import require_extra as _require_extra

_require_extra("torch", "torch", "skcca.nn")

from ._deep_cca import DeepCCA  # noqa: E402
from ._loss import StreamingCCALoss  # noqa: E402
from ._penalty import CorrelationPenalty  # noqa: E402

__all__ = ["CorrelationPenalty", "DeepCCA", "StreamingCCALoss"]
