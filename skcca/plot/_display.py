"""What the displays share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import matplotlib.pyplot as plt
import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._inputs.params import check_count
from .._inspection import final_step

#: Text properties for names, in which ``$``, ``_`` and ``%`` are not markup.
AS_WRITTEN = {"parse_math": False, "usetex": False}
_MARKERS = "o^sDvPX"


class Display(ABC):
    """Holds the data of one picture, and draws it."""

    def plot(self, ax: Any = None) -> Self:
        """Draw the picture.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : object
            This display, with ``ax_`` and ``figure_`` set.
        """
        if ax is None:
            ax = plt.subplots(figsize=self._size(), layout="constrained")[1]
        self.ax_, self.figure_ = ax, ax.figure
        self._draw(ax)
        return self

    def _size(self) -> tuple[float, float] | None:
        """Return a new figure's inches, or None for the default."""
        return None

    @abstractmethod
    def _draw(self, ax: Any) -> None: ...


def attribute(estimator: Any, name: str) -> Any:
    """Return a fitted attribute of the model at the end of searches and pipelines."""
    model = final_step(estimator)[0]
    check_is_fitted(model)
    if not hasattr(type(model), name) and not hasattr(model, name):
        raise TypeError(f"This display needs {name}, which {type(model).__name__} lacks.")
    return getattr(model, name)


def check_component(component: int, n_components: int) -> None:
    """Require the position of a component."""
    check_count("component", component, minimum=0)
    if component >= n_components:
        raise ValueError(f"component={component} is out of range: use 0 to {n_components - 1}.")


def check_pair(components: Any, n_components: int) -> list[int]:
    """Require the positions of two components."""
    if np.shape(components) != (2,):
        raise ValueError(f"components must be two positions; got {components!r}.")
    if n_components == 1 and components[0] != components[1]:
        raise ValueError("This display needs two components. Fit with n_components=2 or more.")
    for component in components:
        check_component(component, n_components)
    return list(components)


def view_name(view: str) -> str:
    """Accept "x" for "X"."""
    return "X" if view == "x" else view


def view_styles(count: int) -> list[dict[str, str]]:
    """Return a colour and a marker for each of some views or classes. Pairs differ up to 70."""
    return [{"color": f"C{i % 10}", "marker": _MARKERS[i % len(_MARKERS)]} for i in range(count)]


def counted(name: str, n_shown: int, n_all: int) -> str:
    """Return a view's name, with a count if some of its features are left out."""
    return name if n_shown == n_all else f"{name} ({n_shown} of {n_all})"


def legend(ax: Any, entries: Mapping[str, Any], above: bool = False, **options: Any) -> None:
    """Draw a legend of artists under their exact names. Matplotlib drops those that start in _."""
    if above:
        place = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "frameon": False}
        options |= place | {"ncols": 4, "columnspacing": 1, "handletextpad": 0.4}
    drawn = ax.legend(list(entries.values()), [" "] * len(entries), fontsize="small", **options)
    for text, name in zip(drawn.get_texts(), entries, strict=True):
        text.set(text=name, **AS_WRITTEN)
