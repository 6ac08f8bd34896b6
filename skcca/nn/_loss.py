"""StreamingCCALoss: a differentiable CCA objective whose cost is linear in the width."""

from collections import deque
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.module_tracker import ModuleTracker

from .._inputs.params import check_count, check_number
from ._tracker import Tracker

#: Added to the variances of scores, which are near 1, and to their correlation matrix.
_EPSILON, _SHRINKAGE = 1e-6, 1e-4
#: Under checkpointing, so many calls can wait for their backward pass.
_REMEMBERED_CALLS = 32


class _Directions(NamedTuple):
    """Copies of what a call uses, which no update or broadcast can change before its backward."""

    means: list[Tensor]
    weights: list[Tensor]
    rank: Tensor

    @classmethod
    def of(cls, tracker: Tracker) -> "_Directions | None":
        if not tracker.n_updates:
            return None
        sides = tracker.first, tracker.second
        return cls(
            [side.mean.clone() for side in sides],
            [side.weights[:, : tracker.n_components].clone() for side in sides],
            torch.minimum(sides[0].rank, sides[1].rank),
        )

    def project(self, features: tuple[Tensor, ...]) -> list[Tensor]:
        parts = zip(features, self.means, self.weights, strict=True)
        return [(h - mean.to(h)) @ weights.to(h) for h, mean, weights in parts]


class StreamingCCALoss(nn.Module):
    """Minus the sum of the leading canonical correlations between two batches of features.

    The canonical directions are buffers, learned from the stream outside autograd. Each call
    projects the features on them and correlates the projections. So a batch needs only a few
    rows a component, however wide the features. The loss of batch Deep CCA is singular
    unless the batch is larger than the width.

    The buffers take their shape, device and precision (at least float32) from the inputs.
    They change only in training mode, after the batch has been scored. A batch that has
    one row, is constant or is not finite leaves them alone. Before any training, a batch is
    scored on directions from itself. The module can be checkpointed, averaged by
    ``AveragedModel``, and wrapped in ``DistributedDataParallel``, which hands every process the
    first one's directions.

    Parameters
    ----------
    n_components : int
        Number of correlations, at most the narrower input's width.
    momentum : float, default=0.1
        Share of each batch in the running variances and principal components.
    step_size : float, default=0.05
        Length of the directions' step, as a share of the batch's line-search step. The
        first steps are longer.

    Examples
    --------
    >>> import torch
    >>> from skcca.nn import StreamingCCALoss
    >>> loss = StreamingCCALoss(2)
    >>> for _ in range(50):
    ...     h1 = torch.randn(100, 8, requires_grad=True)
    ...     value = loss(h1, torch.hstack([h1[:, :2], torch.randn(100, 4)]))
    >>> value.backward()
    >>> round(value.item(), 1), h1.grad.shape
    (-2.0, torch.Size([100, 8]))
    """

    def __init__(
        self, n_components: int, *, momentum: float = 0.1, step_size: float = 0.05
    ) -> None:
        super().__init__()
        check_count("n_components", n_components)
        check_number("momentum", momentum, positive=True, maximum=1.0)
        check_number("step_size", step_size, positive=True)
        self.n_components = n_components
        self.tracker = Tracker(n_components, momentum, step_size)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name != "_calls"}

    def forward(self, h1: Tensor, h2: Tensor, sample_weight: Tensor | None = None) -> Tensor:
        """Return minus the sum of :meth:`correlations`, a scalar."""
        return -self.correlations(h1, h2, sample_weight).sum()

    def correlations(self, h1: Tensor, h2: Tensor, sample_weight: Tensor | None = None) -> Tensor:
        """Return the batch's correlation on each pair of directions, and update those.

        Parameters
        ----------
        h1, h2 : Tensor of shape (batch, width1) and (batch, width2)
            Floating-point features of paired rows.
        sample_weight : Tensor of shape (batch,), default=None
            Non-negative weights.

        Returns
        -------
        correlations : Tensor of shape (n_components,)
            Differentiable in both inputs. It is 0 for a batch of one and beyond the inputs'
            rank, and NaN for inputs that are not finite.
        """
        features = self._prepare(h1, h2)
        w = torch.ones(len(h1)) if sample_weight is None else sample_weight
        if w.shape != (len(h1),) or (w < 0).any() or not w.any():
            raise ValueError("sample_weight must be one non-negative value a row, not all zero.")
        w = w.to(features[0]) / w.sum().to(features[0])
        with torch.autocast(h1.device.type, enabled=False):
            if (directions := self._directions(features, w)) is None:
                return (0 * h1.sum() + 0 * h2.sum()).expand(self.n_components)
            scores = directions.project(features)
            if not all(torch.isfinite(part.detach().square().sum()) for part in scores):
                scores, w = directions.project(tuple(h.double() for h in features)), w.double()
            a, b = (_orthonormal(part, w) for part in scores)
            within_rank = torch.arange(self.n_components, device=h1.device) < directions.rank
            values = (a * b).sum(dim=1) * within_rank
        return values.to(torch.promote_types(h1.dtype, h2.dtype))

    def project(self, h1: Tensor, h2: Tensor) -> tuple[Tensor, Tensor]:
        """Return both inputs' scores, of shape (batch, n_components). Nothing is updated."""
        with torch.autocast(h1.device.type, enabled=False):
            features = self._prepare(h1, h2)
            if (directions := _Directions.of(self.tracker)) is None:
                raise ValueError("The loss has no directions yet. Call it in training mode first.")
            a, b = directions.project(features)
        return a.to(h1.dtype), b.to(h2.dtype)

    def extra_repr(self) -> str:
        """Describe the module in its ``repr``."""
        return f"n_components={self.n_components}"

    @torch.no_grad()
    def _directions(self, features: tuple[Tensor, ...], w: Tensor) -> _Directions | None:
        """Return the directions on which to score a batch, and in training learn from it."""
        if not self.training:
            tracker = self.tracker
            if not tracker.n_updates:
                tracker = deepcopy(tracker).to(features[0].dtype)
                tracker.update(features, w)
            return _Directions.of(tracker)
        calls = vars(self).setdefault("_calls", deque(maxlen=_REMEMBERED_CALLS))
        mark = torch.stack([h.abs().mean() for h in features])
        if calls and ModuleTracker().is_bw:  # a checkpoint repeats a call, on the same features
            gaps = torch.stack([(found.to(mark) - mark).abs().sum() for found, _ in calls])
            repeated: _Directions | None = calls[int(gaps.nan_to_num(torch.inf).argmin())][1]
            return repeated
        directions = _Directions.of(self.tracker)
        self.tracker.update(features, w)
        directions = directions or _Directions.of(self.tracker)
        calls.appendleft((mark, directions))
        return directions

    def _prepare(self, h1: Tensor, h2: Tensor) -> tuple[Tensor, ...]:
        """Check the inputs, and bring them and the buffers to one device and precision."""
        for name, h, side in (("h1", h1, self.tracker.first), ("h2", h2, self.tracker.second)):
            if not (isinstance(h, Tensor) and h.is_floating_point()):
                raise TypeError(f"{name} must be a floating-point tensor.")
            if h.ndim != 2 or len(h) != len(h1) or not len(h):
                raise ValueError(
                    f"{name} must have shape (batch, features), with the same non-empty batch "
                    f"in both inputs; got {tuple(h.shape)}."
                )
            if h.shape[1] < self.n_components:
                raise ValueError(
                    f"n_components={self.n_components} is above the maximum of {h.shape[1]}, "
                    f"the width of {name}."
                )
            if len(side.mean) not in (0, h.shape[1]):
                raise ValueError(
                    f"{name} has {h.shape[1]} features, but had {len(side.mean)} before."
                )
        dtype = torch.promote_types(torch.promote_types(h1.dtype, h2.dtype), torch.float32)
        self.tracker.to(device=h1.device, dtype=dtype if self.training else None)
        return h1.to(dtype), h2.to(dtype)


def _orthonormal(scores: Tensor, w: Tensor) -> Tensor:
    """Return weighted scores as rows, each freed of those before it and of length 1.

    Otherwise a network could earn one correlation many times, by repeating a feature.
    """
    scores = (scores - w @ scores).T * w.sqrt()
    scores = scores * torch.rsqrt(scores.square().sum(dim=1, keepdim=True) + _EPSILON)
    gram = scores @ scores.T + _SHRINKAGE * torch.eye(len(scores)).to(scores)
    return torch.linalg.solve_triangular(torch.linalg.cholesky_ex(gram)[0], scores, upper=False)
