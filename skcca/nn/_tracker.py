"""Stochastic CCA on tensors, for features that keep changing.

Each batch whitens and pairs the weights, and moves them along the gradient in the metric of
an online PCA. The rates are constant, so that it never stops forgetting.
"""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from .._core.warn import warn

#: There are as many spare columns as components, and at least this many.
_FEWEST_SPARE_COLUMNS = 4
#: A feature's spread is at least this share of its variance in the batch at hand.
_BATCH_SHARE = 0.3
#: Whitening raises eigenvalues to ``eps ** this`` of the largest, well clear of rounding error.
_EIGENVALUE_FLOOR_POWER = 0.65
#: A feature's variance counts as at least this share of the layer's mean variance.
_VARIANCE_FLOOR = 1e-4
#: A ridge in standardised units, which bounds the weights on redundant features.
_RIDGE = 1e-3
#: Share of the newest batch in the covariance that whitens the weights.
_WHITENING_RATE = 0.2
#: The first steps are long; they have halved after this many.
_WARM_UP = 30
#: It warns when so many finite batches in a row could not be learned from.
_MOST_FAILURES = 3


class _Unshaped(Tensor):
    """An empty buffer that becomes whatever is copied into it.

    ``AveragedModel`` copies a model before training, and later copies each buffer in place.
    """

    def __deepcopy__(self, memo: Any) -> Tensor:
        return _unshaped(self.device)

    def detach(self) -> Tensor:
        return self

    def copy_(self, other: Tensor, non_blocking: bool = False) -> Tensor:
        if other.numel():
            self.data = other.detach().clone()
            self.__class__ = Tensor  # type: ignore[assignment]
        return self


def _unshaped(device: Any = None) -> Tensor:
    return torch.zeros(0, device=device).as_subclass(_Unshaped)


class LazyBuffers(nn.Module):
    """A module whose buffers take their shape from the first batch, or from a state dict."""

    def __init__(self, *names: str) -> None:
        super().__init__()
        for name in names:
            self.register_buffer(name, _unshaped())

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Store a buffer that holds nothing yet as a plain empty tensor."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, buffer in self.named_buffers(recurse=False):
            if buffer.ndim and not self._has_learned():
                destination[prefix + name] = torch.zeros(0, device=buffer.device)

    def _has_learned(self) -> bool:
        return any(buffer.any() for buffer in self.buffers(recurse=False))

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if (given := state_dict.get(prefix + name)) is not None:
                shaped = torch.empty_like(given, device=buffer.device)
                setattr(self, name, shaped if given.numel() else _unshaped(buffer.device))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class Side(LazyBuffers):
    """One input's running moments, online PCA and canonical weights."""

    mean: Tensor
    variance: Tensor
    basis: Tensor
    spectrum: Tensor
    weights: Tensor

    def __init__(self) -> None:
        super().__init__("mean", "variance", "basis", "spectrum", "weights")

    @property
    def rank(self) -> Tensor:
        """The input's rank, as far as the PCA reaches."""
        return (self.spectrum > 1e-5 * self.spectrum[0]).sum()


class Tracker(LazyBuffers):
    """Follows the leading canonical pairs of two streams of features."""

    gram: Tensor
    n_updates: Tensor
    _n_failures = 0

    def __init__(self, n_components: int, momentum: float, step_size: float) -> None:
        super().__init__("gram")
        self.register_buffer("n_updates", torch.zeros((), dtype=torch.long))
        self.n_components, self.momentum, self.step_size = n_components, momentum, step_size
        self.first, self.second = Side(), Side()

    @torch.no_grad()
    def update(self, features: tuple[Tensor, ...], row_weights: Tensor) -> None:
        """Take one step. Nothing changes unless the whole new state is finite."""
        if not len(self.gram):
            self._allocate(features)
        if not all(torch.isfinite(h).all() and (h != h[0]).any() for h in features):
            return
        count = int(self.n_updates)
        if all(map(_is_in_range, features)):
            with suppress(torch.linalg.LinAlgError):
                self._step(features, row_weights)
        self._n_failures = 0 if self.n_updates > count else self._n_failures + 1
        if self._n_failures == _MOST_FAILURES:
            warn(
                f"The features are too large or too small for {features[0].dtype}, so the "
                "canonical directions have stopped learning. Rescale or normalise them."
            )

    def _n_tracked(self, *widths: int) -> int:
        return min(self.n_components + max(self.n_components, _FEWEST_SPARE_COLUMNS), *widths)

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        """Refuse weights for another number of components, as PyTorch refuses other shapes."""
        weights = [state_dict.get(f"{prefix}{side}.weights") for side in ("first", "second")]
        if all(part is not None and part.numel() for part in weights):
            given, needed = weights[0].shape[1], self._n_tracked(*map(len, weights))
            if given != needed:
                raise RuntimeError(
                    f"size mismatch for {prefix}first.weights: the state dict tracks {given} "
                    f"directions, and n_components={self.n_components} tracks {needed}."
                )
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _allocate(self, features: tuple[Tensor, ...]) -> None:
        """Shape the buffers even for a batch that is skipped, since processes exchange them."""
        m = self._n_tracked(*(h.shape[1] for h in features))
        self.gram = features[0].new_zeros(2 * m, 2 * m)
        for side, h in zip((self.first, self.second), features, strict=True):
            width, rank = h.shape[1], min(h.shape[1], max(2 * m, 32))
            side.mean, side.variance = h.new_zeros(width), h.new_zeros(width)
            side.basis, side.spectrum = h.new_zeros(width, rank), h.new_zeros(rank)
            side.weights = h.new_zeros(width, m)

    def _step(self, features: tuple[Tensor, ...], row_weights: Tensor) -> None:
        count, w, m = int(self.n_updates), row_weights[:, None], len(self.gram) // 2
        # Small batches are noisier, so they get smaller rates.
        size = min(len(w) / (4 * m), 1.0)
        rate = max(self.momentum * size, 1 / (count + 1))
        step = size * max(self.step_size, 0.5 / (1 + count / _WARM_UP))
        pairs = zip((self.first, self.second), features, strict=True)
        states, rows, scales = zip(
            *(_observe(side, h, w, rate, count > 0) for side, h in pairs), strict=True
        )

        scores = torch.hstack([r @ state["weights"] for r, state in zip(rows, states, strict=True)])
        penalties = [_RIDGE * _reciprocal(scale[:, None] ** 2) for scale in scales]
        lengths = (
            s["weights"].T @ (p * s["weights"]) for s, p in zip(states, penalties, strict=True)
        )
        gram = scores.T @ (w * scores) + torch.block_diag(*lengths)
        if count:
            gram = torch.lerp(self.gram, gram, max(_WHITENING_RATE * size, 1 / (count + 1)))
        if not torch.isfinite(gram).all():
            return
        transforms, criterion = _whiten_and_pair(gram)
        # Each pair keeps its sign from step to step, so that weights can be averaged.
        signs = torch.where(transforms[0].diagonal() < 0, -1, 1)
        transforms = transforms[0] * signs, transforms[1] * signs
        parts = [
            part @ transform
            for part, transform in zip(scores.split(m, dim=1), transforms, strict=True)
        ]

        for side, (state, centred, scale) in enumerate(zip(states, rows, scales, strict=True)):
            weights = state["weights"] @ transforms[side]
            gradient = centred.T @ (w * (parts[1 - side] - parts[side] * criterion))
            gradient -= penalties[side] * weights * criterion
            left_out = ((state["variance"] * scale**2).sum() - state["spectrum"].sum()).clip(min=0)
            direction = _direction(
                state, gradient, scale, left_out * w.square().sum() + 10 * _RIDGE
            )
            curvature = (w * (centred @ direction) ** 2).sum(0) + (
                penalties[side] * direction**2
            ).sum(0)
            length = (direction * gradient).sum(0) * _reciprocal(curvature)
            state["weights"] = weights + step * length * direction

        if all(torch.isfinite(value).all() for state in states for value in state.values()):
            for module, state in zip((self.first, self.second), states, strict=True):
                for name, value in state.items():
                    setattr(module, name, value.contiguous())
            paired = torch.diag(criterion, m)
            self.gram = torch.eye(2 * m).to(gram) + paired + paired.T
            self.n_updates = self.n_updates + 1


def _is_in_range(h: Tensor) -> bool:
    """Tell whether the features' squares, and the reciprocal of their variance, are finite."""
    spread = (h - h[0]).square().mean()
    return bool(torch.isfinite(h.square().sum()) and spread > 1e4 * torch.finfo(h.dtype).tiny)


def _observe(
    side: Side, h: Tensor, w: Tensor, rate: float, started: bool
) -> tuple[dict[str, Any], Tensor, Tensor]:
    """Return a side's new moments and PCA with its weights, the centred batch, and its scale."""
    shifted = h - h[0]  # constant features then centre to exactly 0
    shift = (w * shifted).sum(0)
    mean, rows = h[0] + shift, shifted - shift
    variance = batch_variance = (w * rows**2).sum(0)
    if started:
        # The features' means drift as they train, so each batch is centred on its own.
        mean, variance = (
            torch.lerp(side.mean, mean, rate),
            torch.lerp(side.variance, variance, rate),
        )
    spread = (
        torch.maximum(variance, _BATCH_SHARE * batch_variance) + _VARIANCE_FLOOR * variance.mean()
    )
    scale = _reciprocal(spread.sqrt()) * (variance > 0)

    basis, spectrum, weights = side.basis, side.spectrum, side.weights
    if not started:
        basis = noise = torch.randn(basis.shape, generator=torch.Generator().manual_seed(0)).to(h)
    for _ in range(1 if started else 3):
        image = scale[:, None] * (rows.T @ (w * (rows @ (scale[:, None] * basis))))
        basis, spectrum, _ = _svd(torch.lerp(basis * spectrum, image, rate))
    if not started:
        m = weights.shape[1]
        weights = scale[:, None] * (basis[:, :m] + 0.1 * noise[:, :m] / len(noise) ** 0.5)
    state = {
        "mean": mean,
        "variance": variance,
        "basis": basis,
        "spectrum": spectrum,
        "weights": weights,
    }
    return state, rows, scale


def _whiten_and_pair(gram: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
    """Return the maps to whitened, paired columns, and their correlations."""
    m = len(gram) // 2
    values, vectors = torch.linalg.eigh(torch.stack([gram[:m, :m], gram[m:, m:]]))
    floor = torch.finfo(gram.dtype).eps ** _EIGENVALUE_FLOOR_POWER * values[:, -1:] + 1e-30
    x_white, y_white = vectors / torch.maximum(values, floor).sqrt()[:, None, :]
    left, criterion, right = _svd(x_white.T @ gram[:m, m:] @ y_white)
    return (x_white @ left, y_white @ right.T), criterion


def _svd(matrix: Tensor) -> tuple[Tensor, ...]:
    """Decompose in double precision what does not converge in single."""
    try:
        return tuple(torch.linalg.svd(matrix, full_matrices=False))
    except torch.linalg.LinAlgError:
        return tuple(part.to(matrix) for part in torch.linalg.svd(matrix.double(), False))


def _direction(state: dict[str, Any], gradient: Tensor, scale: Tensor, extra: Tensor) -> Tensor:
    """Apply the PCA's inverse. Outside it, the curvature is its least eigenvalue plus ``extra``."""
    basis, spectrum, scaled = state["basis"], state["spectrum"], scale[:, None] * gradient
    level = spectrum[-1] + extra
    inside = (1 / spectrum.clip(min=level) - 1 / level)[:, None] * (basis.T @ scaled)
    direction: Tensor = scale[:, None] * (scaled / level + basis @ inside)
    return direction


def _reciprocal(values: Tensor) -> Tensor:
    return torch.where(values > 0, 1 / values, 0.0)
