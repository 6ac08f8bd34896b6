"""Choosing the kind of view for a container, without importing what is not used."""

from typing import Any

from .views import NumericView


def is_dask(data: Any) -> bool:
    """Tell a Dask collection without importing Dask."""
    return hasattr(type(data), "__dask_graph__")


def read_view(data: Any, name: str) -> NumericView:
    """Check the container and the shape of one numeric view, unless it has been read."""
    if isinstance(data, NumericView):
        return data
    if is_dask(data):
        from .dask_arrays import DaskView

        return DaskView.read(data, name)
    return NumericView.read(data, name)
