"""Choosing the kind of view for a container, without importing what is not used."""

from typing import Any

from .array_api import DeviceView, on_host, stays_on_device
from .arrays import Layout, NumericView, is_plain


def is_dask(data: Any) -> bool:
    """Tell a Dask collection without importing Dask."""
    return hasattr(type(data), "__dask_graph__") and not _is_xarray(data)


def _is_xarray(data: Any) -> bool:
    """It has Dask's methods, whatever holds its values."""
    return hasattr(type(data), "dims") and hasattr(type(data), "variable")


def read_view(data: Any, name: str) -> NumericView:
    """Check the container and the shape of one numeric view, unless it has been read."""
    if is_plain(data):
        return NumericView(name, data, Layout(data.shape[1]))
    if isinstance(data, NumericView):
        return data
    data = data.data if _is_xarray(data) else data
    if is_dask(data):
        from .dask_arrays import DaskView

        return DaskView.read(data, name)
    if stays_on_device(data):
        return DeviceView.read(data, name)
    return NumericView.read(on_host(data), name)


def in_one_order(*inputs: Any) -> tuple[Any, ...]:
    """Return paired inputs whose rows come in the same order each time that they are read."""
    if all(data is None or is_plain(data) for data in inputs):
        return inputs
    inputs = tuple(data.data if _is_xarray(data) else data for data in inputs)
    if not any(map(is_dask, inputs)):
        return inputs
    from .dask_arrays import settled

    return settled(inputs)
