"""CorrelationPenalty: keeping a layer from encoding a protected attribute."""

from typing import Any

import torch
from torch import Tensor, nn

from .._inputs.params import check_count
from ._loss import StreamingCCALoss

_HASHES = "buckets", "signs"


class _Sketch(nn.Module):
    """Flattens its input, and projects a wide one at random.

    Each feature is added, with a random sign, to one output. This count sketch keeps inner
    products in expectation like a dense Gaussian matrix, in time and memory linear in the
    width. The outputs and signs are in the state dict, but are no buffers, which averaging
    would round.
    """

    def __init__(self, max_width: int, seed: int) -> None:
        super().__init__()
        self.max_width, self.seed = max_width, seed
        self.buckets = self.signs = torch.zeros(0)

    def forward(self, h: Tensor) -> Tensor:
        h = h.reshape(len(h), -1)
        width = h.shape[1]
        if len(self.signs) not in (0, width):
            raise ValueError(f"An input has {width} features, but had {len(self.signs)} before.")
        if width <= self.max_width:
            return h
        with torch.inference_mode(False):
            if not len(self.signs):
                generator = torch.Generator().manual_seed(self.seed)
                self.buckets = torch.randperm(width, generator=generator) % self.max_width
                self.signs = 2 * torch.randint(2, (width,), generator=generator) - 1
            self.buckets, self.signs = self.buckets.to(h.device), self.signs.to(h.device)
        return h.new_zeros(len(h), self.max_width).index_add(1, self.buckets, h * self.signs)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: getattr(self, name) for name in _HASHES})

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        _: Any,
        strict: bool,
        missing_keys: list[str],
        *args: Any,
    ) -> None:
        for name in _HASHES:
            if prefix + name in state_dict:
                setattr(self, name, state_dict[prefix + name].clone())
            elif strict:
                missing_keys.append(prefix + name)


class CorrelationPenalty(nn.Module):
    """The sum of the leading canonical correlations of a layer with a protected attribute.

    Add a multiple of it to a training loss, with one instance for each layer. Where the
    attribute is unknown, pass the features of a proxy network that was trained elsewhere
    to predict it (Meng, Chakraborty and Singh, 2021). Correlation is linear dependence
    only, so check the result with the gaps in :mod:`skcca.metrics`.

    Parameters
    ----------
    n_components : int, default=10
        Most correlations that count. A narrower input has fewer.
    max_width : int, default=1000
        Wider inputs are first projected at random to this many dimensions.
    max_groups : int, default=16
        An integer attribute holds group numbers below this.
    momentum, step_size : float, default=0.1 and 0.5
        As in :class:`StreamingCCALoss`. The step is longer, because the directions must
        keep up with a network that is trying to escape them.
    random_state : int, default=0
        Seeds the projections.

    Examples
    --------
    >>> import torch
    >>> from skcca.nn import CorrelationPenalty
    >>> penalty = CorrelationPenalty()
    >>> for _ in range(30):
    ...     group = torch.randint(2, (128,))
    ...     maps = torch.randn(128, 4, 5, 5) + group[:, None, None, None]
    ...     value = penalty(maps, group)
    >>> value.item() > 0.9
    True
    """

    def __init__(
        self,
        n_components: int = 10,
        *,
        max_width: int = 1000,
        max_groups: int = 16,
        momentum: float = 0.1,
        step_size: float = 0.5,
        random_state: int = 0,
    ) -> None:
        super().__init__()
        self.cca = StreamingCCALoss(n_components, momentum=momentum, step_size=step_size)
        check_count("max_width", max_width, minimum=n_components)
        check_count("max_groups", max_groups, minimum=2)
        check_count("random_state", random_state, minimum=0)
        self.max_groups = max_groups
        self.sketches = nn.ModuleList(_Sketch(max_width, 2 * random_state + i) for i in (0, 1))

    def forward(
        self, activations: Tensor, protected: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        """Return the penalty, a non-negative scalar.

        Parameters
        ----------
        activations : Tensor of shape (batch, ...)
            A layer's output, dense or convolutional.
        protected : Tensor of shape (batch,) or (batch, ...)
            One column of integers or booleans is read as groups, and anything else as
            numbers. No gradient flows into it.
        sample_weight : Tensor of shape (batch,), default=None
            Non-negative weights. Weights that make the attribute independent of the label
            leave the network free to encode the label.

        Returns
        -------
        penalty : Tensor
            The sum of the correlations' absolute values.
        """
        for name, value in (("activations", activations), ("protected", protected)):
            if not isinstance(value, Tensor) or value.ndim == 0 or not value.numel():
                raise TypeError(f"{name} must be a non-empty tensor with one row an example.")
        if len(protected) != len(activations):
            raise ValueError(
                f"protected has {len(protected)} rows, and activations {len(activations)}."
            )
        if not protected.is_floating_point() and protected[0].numel() == 1:
            protected = self._indicators(protected.long().ravel())
        # A year or an identifier has more digits than the activations' type may hold.
        protected = protected.detach() if protected.is_floating_point() else protected.double()
        dtype = torch.promote_types(activations.dtype, torch.float32)
        if torch.finfo(protected.dtype).bits > torch.finfo(dtype).bits:
            protected = protected - protected[0]
        inputs, protected = [], protected.to(activations.device, dtype)
        for sketch, h in zip(self.sketches, (activations, protected), strict=True):
            h = sketch(h)
            inputs.append(nn.functional.pad(h, (0, max(self.cca.n_components - h.shape[1], 0))))
        return (
            self.cca.correlations(inputs[0], inputs[1], sample_weight).abs().sum().to(activations)
        )

    def _indicators(self, groups: Tensor) -> Tensor:
        if groups.min() < 0 or groups.max() >= self.max_groups:
            raise ValueError(
                f"protected must hold group numbers from 0 to {self.max_groups - 1}. Raise "
                "max_groups, or pass floats if it is a quantity."
            )
        return nn.functional.one_hot(groups, self.max_groups)[:, 1:].float()
