"""Two encoders with their loss and optimiser, and their storage as arrays."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise
from threading import RLock
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .._base.stream import Stream
from .._core.linalg import Array, Matrix, inverse_root
from .._core.matrices import to_dense
from .._core.moments import Moments
from .._core.records import stored
from .._core.rows import Block, Rows
from .._core.running_stats import RunningStats
from .._inputs.array_api import on_host
from ._loss import StreamingCCALoss

_ADAM_FIELDS = ("step", "exp_avg", "exp_avg_sq")
#: PyTorch's generator is global, so threads take turns to seed and use it.
_GENERATOR_LOCK = RLock()


@stored("deep readout")
@dataclass(frozen=True)
class DeepReadout:
    """The moments of the projected features, and their products with the centred views."""

    moments: Moments
    products: tuple[Array, ...]
    view_means: tuple[Array, ...]


@stored("network settings", is_gauged="clips", without="device")
class NetworkSettings(NamedTuple):
    """What shapes the networks and their training, apart from the user's own modules.

    ``clips`` tells for each view whether its outliers are clipped. Without ``shares_weights``, each
    encoder is copied alone. ``device`` is where the networks run, and is not stored.
    """

    n_components: int
    widths: tuple[int, ...]
    layer_sizes: tuple[int, ...]
    scale: bool
    learning_rate: float
    batch_size: int
    clips: tuple[bool, ...]
    shares_weights: bool = True
    seed: int = 0
    device: Any = "cpu"


@stored("network snapshot")
@dataclass(frozen=True)
class NetworkSnapshot:
    """A state dict and Adam's state, by parameter name, after ``n_steps`` steps."""

    tensors: dict[str, Array]
    adam: dict[str, Array]
    n_steps: int


@stored("deep state")
@dataclass(frozen=True)
class DeepState:
    """The inputs' statistics, the networks, and the ``recent`` rows on which those are read out.

    ``readout`` is set while that of ``fit``, from all the rows, is still current.
    """

    stats: RunningStats
    snapshot: NetworkSnapshot | None = None
    recent: Block = ()
    readout: DeepReadout | None = None


DeepStream = Stream[NetworkSettings, DeepState]


class Networks(nn.Module):
    """The live counterpart of a :class:`NetworkSnapshot`. It owns copies of the user's encoders."""

    @torch.inference_mode(False)
    def __init__(
        self,
        settings: NetworkSettings,
        templates: Sequence[Any],
        saved: NetworkSnapshot | None,
    ) -> None:
        super().__init__()
        self.settings, self.n_steps = settings, saved.n_steps if saved else 0
        self.device = device = resolved_device(settings.device)
        self.is_default = [template is None for template in templates]
        copies = deepcopy(templates) if settings.shares_weights else map(deepcopy, templates)
        with self._seeded():
            self.encoders = nn.ModuleList(
                _perceptron((width, *settings.layer_sizes)) if copy is None else copy
                for width, copy in zip(settings.widths, copies, strict=True)
            )
        self._doubled: dict[int, nn.Module] = {}
        self.loss = StreamingCCALoss(settings.n_components)
        if saved:
            self.load_state_dict({name: torch.tensor(a) for name, a in saved.tensors.items()})
        self.to(device)
        self.trained = {name: p for name, p in self.named_parameters() if p.requires_grad}
        if not self.trained:
            raise ValueError("x_encoder and y_encoder have nothing to train. Use CanonicalRidge.")
        self.adam = torch.optim.Adam(
            self.trained.values(), settings.learning_rate, fused=device.type in ("cpu", "cuda")
        )
        for name, parameter in self.trained.items():
            if saved and f"{name}:step" in saved.adam:
                self.adam.state[parameter] = {
                    field: torch.tensor(saved.adam[f"{name}:{field}"], device=device)
                    for field in _ADAM_FIELDS
                }
        if saved:  # which casts Adam's moments back to a parameter's type, if NumPy lacks that
            self.adam.load_state_dict(self.adam.state_dict())

    def snapshot(self) -> NetworkSnapshot:
        """Copy the state to arrays."""
        adam = {
            f"{name}:{field}": _array(value)
            for name, parameter in self.trained.items()
            for field, value in self.adam.state.get(parameter, {}).items()
        }
        return NetworkSnapshot(
            {n: _array(t) for n, t in self.state_dict().items()}, adam, self.n_steps
        )

    @torch.inference_mode(False)
    def step(self, rows: Rows, stats: RunningStats) -> float:
        """Train on one batch, and return its summed correlation before the step."""
        self.train()
        self._doubled.clear()
        self.n_steps += 1
        with self._seeded(), torch.enable_grad():
            features = [self._encode(side, view, stats) for side, view in enumerate(rows.views)]
            loss = self.loss(*features, torch.tensor(rows.weights / rows.weights.max()))
            if not torch.isfinite(loss):
                raise ValueError(
                    f"Training diverged with learning_rate={self.settings.learning_rate}. Lower it."
                )
            self.adam.zero_grad()
            loss.backward()
        self.adam.step()
        return -loss.item()

    @torch.no_grad()
    def project(self, side: int, rows: Matrix, stats: RunningStats) -> Array:
        """Return a view's features on all the tracked directions, the spare ones too."""
        self.eval()
        tracked = self.loss.tracker.second if side else self.loss.tracker.first
        with torch.autocast(self.device.type, enabled=False):  # the readout was fitted without it
            features = _array(self._encode(side, rows, stats)).astype(np.float64)
        return (features - _array(tracked.mean)) @ _array(tracked.weights)

    def column_factors(self, side: int, stats: RunningStats) -> Array | None:
        """Return what a view's centred columns are multiplied by, unless they go in as given."""
        if self.settings.scale:
            return inverse_root(stats.columns[side].variance)
        return inverse_root(stats.squared_units(side)) if self.is_default[side] else None

    def _encode(self, side: int, rows: Matrix, stats: RunningStats) -> Tensor:
        values, encoder = to_dense(rows), self.encoders[side]
        if (factors := self.column_factors(side, stats)) is not None:
            values = (stats.bounds[side].clip(values) - stats.columns[side].mean) * factors
        if self.is_default[side] and not self.training and self.device.type == "cpu":
            # In float32, a row's last digits would depend on the rows that come with it.
            if side not in self._doubled:
                self._doubled[side] = deepcopy(encoder).double()
            encoder = self._doubled[side]
        dtype = next((p.dtype for p in encoder.parameters()), torch.float32)
        features = encoder(torch.tensor(values, dtype=dtype, device=self.device))
        return features.reshape(len(values), -1)

    @contextmanager
    def _seeded(self) -> Iterator[None]:
        """Seed initialisation and dropout, and leave the caller's generators as they were."""
        cuda = [self.device] if self.device.type == "cuda" else []
        with _GENERATOR_LOCK, torch.random.fork_rng(cuda):
            torch.default_generator.manual_seed(self.settings.seed + self.n_steps)
            for device in cuda:
                with torch.cuda.device(device):
                    torch.cuda.manual_seed(self.settings.seed + self.n_steps)
            yield


def resolved_device(device: Any) -> torch.device:
    """Return the device that the argument names, if it is available."""
    if device in ("auto", None):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, RuntimeError, TypeError) as error:
        raise ValueError(f"device={device!r} is not available: {error}") from error


def _perceptron(sizes: Sequence[int]) -> nn.Module:
    layers = [layer for a, b in pairwise(sizes) for layer in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def _array(tensor: Tensor) -> Array:
    return np.array(on_host(tensor))
