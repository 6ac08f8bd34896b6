"""Arrays of other libraries, such as CUDA tensors, as views that stay on their own device.

Only functions of the array API that PyTorch also has, under the same names, are used.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import get_config

from .._core.centered import Projection, mixed
from .._core.column_stats import SampleCount
from .._core.linalg import Array, Matrix
from .._core.matrices import column_extremes
from .._core.moments import Moments
from .._core.rows import fading
from .._core.sufficient_stats import SufficientStatistics
from .arrays import LARGEST_SQUARES, Layout, NumericView, PairedData

#: About how many values are converted to float64 on the device at a time.
_BLOCK_VALUES = 2**25
#: DLPack's code for the CPU. Copying from any other device takes NumPy 2.1.
_DLPACK_CPU = 1


def _is_tensor(data: Any) -> bool:
    return "torch" in sys.modules and isinstance(data, sys.modules["torch"].Tensor)


def _is_foreign(data: Any) -> bool:
    standard = hasattr(type(data), "__array_namespace__") and hasattr(type(data), "__dlpack__")
    return standard and not isinstance(data, np.ndarray | np.generic)


def _namespace(data: Any) -> Any:
    return sys.modules["torch"] if _is_tensor(data) else data.__array_namespace__()


def stays_on_device(data: Any) -> bool:
    """Tell an array to compute with where it is, which takes double precision.

    A CPU tensor is read as a NumPy array, unless scikit-learn's ``array_api_dispatch`` is set.
    """
    if _is_tensor(data):
        kind = data.device.type
        return kind == "cuda" or (kind == "cpu" and bool(get_config()["array_api_dispatch"]))
    if not _is_foreign(data):
        return False
    return "float64" in _namespace(data).__array_namespace_info__().dtypes(device=data.device)


def on_host(data: Any) -> Any:
    """Return a tensor or another library's array as NumPy's, and anything else as it is."""
    if _is_tensor(data):
        lacking = data.is_floating_point() and data.dtype not in _numpy_floats(data)
        return (data.float() if lacking else data).numpy(force=True)
    if not _is_foreign(data):
        return data
    is_on_cpu = data.__dlpack_device__()[0] == _DLPACK_CPU
    return np.from_dlpack(data) if is_on_cpu else np.from_dlpack(data, device="cpu")


def _numpy_floats(tensor: Any) -> tuple[Any, ...]:
    torch = _namespace(tensor)
    return torch.float16, torch.float32, torch.float64


@dataclass(frozen=True)
class DeviceView(NumericView):
    """A dense array on a device. Rows come to the host only for work that needs them there."""

    host_type: Any = np.float64

    @classmethod
    def read(cls, data: Any, name: str) -> "DeviceView":
        """Check the shape and the type."""
        data = data.detach() if _is_tensor(data) else data
        if data.ndim != 2 or 0 in data.shape:
            raise ValueError(f"{name} must be 2-D and not empty; got shape {tuple(data.shape)}.")
        first = NumericView.read(on_host(data[:1, :1]), name)
        return cls(name, data, Layout(data.shape[1]), host_type=first.data.dtype)

    @property
    def value_type(self) -> Any:
        return self.host_type

    def take(self, index: slice | Array, heaviest: float = 1.0) -> Matrix:
        """Copy some rows to the host."""
        return self.holding(on_host(self.rows(index))).take(slice(None), heaviest)

    def rows(self, index: slice | Array) -> Any:
        """Return some rows as they are."""
        if isinstance(index, slice):
            return self.data[slice(*index.indices(len(self))), :]
        positions = _namespace(self.data).asarray(np.array(index), device=self.data.device)
        if _is_tensor(self.data):
            return self.data[positions]
        return _namespace(self.data).take(self.data, positions, axis=0)

    def double(self, values: Any) -> Any:
        """Return an array of this library or of NumPy in float64, on this device."""
        xp = _namespace(self.data)
        values = np.array(values) if isinstance(values, np.ndarray) else values
        return xp.asarray(values, dtype=xp.float64, device=self.data.device)

    def map(self, function: Callable[[Matrix], Array], dtype: Any = None) -> Any:
        """Return a row-wise function's results on this device, unless they are not numbers."""
        xp, dtype = _namespace(self.data), np.dtype(self.dtype if dtype is None else dtype)
        if isinstance(function, Projection) and not self.screen:
            scores = xp.concat(list(self._projected(function)), axis=0)
            return xp.asarray(scores, dtype=getattr(xp, dtype.name))
        result = super().map(function, dtype)
        return xp.asarray(result, device=self.data.device) if dtype.kind in "fiub" else result

    def addend(self, function: Callable[[Matrix], Array]) -> Any:
        return on_host(super().addend(function))

    def map_plus(self, function: Callable[[Matrix], Array], addend: Any) -> Any:
        xp, total = _namespace(self.data), self.map(function, np.float64)
        total = total + self.double(np.asarray(addend))
        return xp.asarray(total, dtype=getattr(xp, np.dtype(self.dtype).name))

    def _projected(self, projection: Projection) -> Iterator[Any]:
        xp, size = _namespace(self.data), max(_BLOCK_VALUES // self.layout.width, 1)
        if (key := (xp.__name__, str(self.data.device))) not in projection.on_devices:
            parts = projection.mean, projection.widen(projection.weights)
            projection.on_devices[key] = list(map(self.double, parts))
        mean, weights = projection.on_devices[key]
        mixing = None if projection.mixing is None else self.double(projection.mixing)
        for start in range(0, len(self), size):
            rows = self.double(self.rows(part := slice(start, start + size)))
            if not float(xp.sum(rows * rows)) < LARGEST_SQUARES:
                self.take(part)  # which names the value
            yield mixed((rows - mean) @ weights, mixing)


@dataclass(frozen=True)
class DevicePairs(PairedData):
    """Paired data of which at least one view is on a device, and none is sparse."""

    def _extend(self, statistics: SufficientStatistics) -> SufficientStatistics:
        """Multiply on the device, unless the rows are less to copy than their scatter."""
        if len(self) < sum(self.widths) or any(view.screen for view in self.views):
            return super()._extend(statistics)
        with np.errstate(all="ignore"):
            moments = self._moments(statistics.half_life)
        if moments is None:  # the host names the value that is at fault
            return super()._extend(statistics)
        return statistics.merged(
            SufficientStatistics(statistics.widths, statistics.half_life, moments)
        )

    @property
    def _device_view(self) -> DeviceView:
        return next(view for view in self.views if isinstance(view, DeviceView))

    def _moments(self, half_life: float | None) -> Moments | None:
        """Return the rows' moments, or None if a value is not finite or is too large.

        A first pass finds the mean. Both are about the heaviest row, which keeps a constant
        column's scatter at exactly 0.
        """
        device, positions = self._device_view, self.positions()
        weights = np.ones(len(self)) if self.weights is None else self.weights[positions]
        heaviest, xp = max(weights.max(), 1.0), _namespace(device.data)
        weights = weights * fading(np.arange(len(self))[::-1], half_life)
        origin = self._joined(positions[[weights.argmax()]])
        size = max(_BLOCK_VALUES // sum(self.widths), 1)
        parts = [slice(start, start + size) for start in range(0, len(self), size)]
        shift = squares = scatter = device.double(np.zeros(()))
        # PyTorch's min and max return the places too.
        least, greatest, ends = getattr(xp, "amin", xp.min), getattr(xp, "amax", xp.max), []
        for part in parts:
            rows = self._joined(part if self.index is None else positions[part])
            ends += [end(rows, axis=0, keepdims=True) for end in (least, greatest)]
            squares = squares + xp.sum(rows * rows)
            shift = shift + device.double(weights[None, part] / weights.sum()) @ (rows - origin)
        if not float(squares) * heaviest < LARGEST_SQUARES:
            return None
        for part in parts:
            rows = self._joined(part if self.index is None else positions[part]) - origin
            rows -= shift
            rows *= device.double(np.sqrt(weights[part, None]))
            scatter = scatter + rows.mT @ rows
        mean, scatter = (_host_copy(array) for array in (origin + shift, scatter))
        extremes = column_extremes(map(_host_copy, ends))
        return Moments(SampleCount.of(weights), mean[0], (scatter + scatter.T) / 2, extremes)

    def _joined(self, index: slice | Array) -> Any:
        device = self._device_view
        parts = [
            view.rows(index)
            if isinstance(view, DeviceView) and type(view.data) is type(device.data)
            else view.take(index)
            for view in self.views
        ]
        return _namespace(device.data).concat(list(map(device.double, parts)), axis=1)


def _host_copy(array: Any) -> Array:
    return np.array(on_host(array))
