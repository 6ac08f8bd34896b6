"""What the displays share."""

from abc import ABC, abstractmethod
from typing import Any, Self

import matplotlib.pyplot as plt
from sklearn.utils.validation import check_is_fitted

from .._inputs.fitted import final_step
from .._inputs.parameters import check_count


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
        self.ax_ = plt.subplots(layout="constrained")[1] if ax is None else ax
        self.figure_ = self.ax_.figure
        self._draw(self.ax_)
        return self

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
