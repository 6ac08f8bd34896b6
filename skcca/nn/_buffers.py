"""Buffers whose shapes are not known until a batch arrives."""

from typing import Any

import torch
from torch import Tensor, nn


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
