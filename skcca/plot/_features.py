"""Displays of what the components are made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, isqrt, prod
from typing import Any, Self

import numpy as np
from matplotlib.patches import Circle

from .._core.linalg import Array, reciprocal
from .._inputs.fitted import confounds_of, final_step
from .._inputs.names import feature_names
from .._inputs.parameters import check_choice, check_count
from ._display import Display, attribute, check_component

_COLOURS = {"X": "C0", "y": "C1"}
#: Two fits of one model give loadings that agree this closely.
_SAME_LOADING = 1e-4


@dataclass(eq=False)
class LoadingsDisplay(Display):
    """The features that correlate most with one component, as named bars.

    Parameters
    ----------
    loadings : ndarray of shape (n_shown,)
        From the bottom bar to the top one.
    names : sequence of str
        The features' names.
    view : {"X", "y"}, default="X"
        Whose features they are.
    component : int, default=0
        The component's position, from 0. Pictures count from 1.
    interval : ndarray of shape (2, n_shown), default=None
        The ends of confidence intervals.
    """

    loadings: Array
    names: Sequence[str]
    view: str = "X"
    component: int = 0
    interval: Array | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        view: str = "X",
        component: int = 0,
        top: int | None = 15,
        feature_names: Any = None,
        bootstrap: Any = None,
        ax: Any = None,
    ) -> Self:
        """Draw the ``top`` loadings of a fitted CCA estimator's ``view``.

        Names come from the fitted tables or transformers unless ``feature_names`` is given.
        ``bootstrap``, a result of :func:`skcca.stats.bootstrap`, adds its intervals. It must
        come from this fitted estimator and its training rows.
        """
        view = _check_view(view)
        check_count("top", top, also=(None,))
        loadings, names = _named_loadings(estimator, view, feature_names)
        check_component(component, loadings.shape[1])
        shown = _features(estimator, view, len(loadings))
        shown = shown[np.argsort(-abs(loadings[shown, component]))[:top]]
        shown = shown[np.argsort(loadings[shown, component])]
        interval = None
        if bootstrap is not None:
            interval = _ends(bootstrap, view, loadings)[:, shown, component]
        return cls(
            loadings[shown, component], names[shown].tolist(), view, component, interval
        ).plot(ax)

    def _draw(self, ax: Any) -> None:
        positions = np.arange(len(self.loadings))
        ax.barh(positions, self.loadings, color=_COLOURS[self.view])
        if self.interval is not None:
            ax.hlines(positions, *self.interval, color="0.15", linewidth=1)
        ax.axvline(0, color="0.3", linewidth=0.8)
        ax.set_yticks(positions, self.names)
        ax.set(
            xlim=(-1.03, 1.03), xlabel=f"Loading on component {self.component + 1} of {self.view}"
        )


@dataclass(eq=False)
class CorrelationCircleDisplay(Display):
    """Both views' features, placed by their loadings on two components.

    Features that are close together and far from the centre vary together.

    Parameters
    ----------
    x_loadings, y_loadings : ndarray of shape (n_features, 2)
        The positions.
    x_names, y_names : sequence of str
        The features' names.
    components : (int, int), default=(0, 1)
        The components' positions, from 0. Pictures count from 1.
    n_labels : int, default=8
        How many of each view's outermost features are named, where there is room.
    """

    x_loadings: Array
    y_loadings: Array
    x_names: Sequence[str]
    y_names: Sequence[str]
    components: tuple[int, int] = (0, 1)
    n_labels: int = 8

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        components: tuple[int, int] = (0, 1),
        n_labels: int = 8,
        x_names: Any = None,
        y_names: Any = None,
        ax: Any = None,
    ) -> Self:
        """Draw a fitted CCA estimator's loadings. Names default to the fitted features'."""
        check_count("n_labels", n_labels, minimum=0)
        (x, x_names), (y, y_names) = (
            _named_loadings(estimator, "X", x_names),
            _named_loadings(estimator, "y", y_names),
        )
        if np.shape(components) != (2,):
            raise ValueError(f"components must be two positions; got {components!r}.")
        for component in components:
            check_component(component, x.shape[1])
        pair, shown = list(components), _features(estimator, "X", len(x))
        x, x_names = x[shown], x_names[shown]
        return cls(x[:, pair], y[:, pair], x_names, y_names, components, n_labels).plot(ax)

    def _draw(self, ax: Any) -> None:
        for radius in (0.5, 1.0):
            ax.add_patch(Circle((0, 0), radius, fill=False, color="0.75", linewidth=0.8))
        ax.axhline(0, color="0.85", linewidth=0.8, zorder=0)
        ax.axvline(0, color="0.85", linewidth=0.8, zorder=0)
        taken: list[Array] = []
        views = ("X", self.x_loadings, self.x_names, "o"), ("y", self.y_loadings, self.y_names, "^")
        for view, points, names, marker in views:
            ax.scatter(*points.T, s=14, marker=marker, color=_COLOURS[view], alpha=0.7, label=view)
            limit = len(taken) + self.n_labels
            for feature in np.argsort(-(points**2).sum(axis=1)):
                crowded = any((abs(points[feature] - other) < (0.4, 0.09)).all() for other in taken)
                if len(taken) < limit and not crowded:
                    taken.append(points[feature])
                    place = {"xytext": (0, 4), "textcoords": "offset points", "ha": "center"}
                    ax.annotate(names[feature], points[feature], fontsize="x-small", **place)
        first, second = (f"Component {component + 1}" for component in self.components)
        ax.set(xlim=(-1.15, 1.15), ylim=(-1.15, 1.15), aspect="equal", xlabel=first, ylabel=second)
        ax.legend(loc="upper left", fontsize="small")


@dataclass(eq=False)
class AtomsDisplay(Display):
    """A model's atoms or weights as a mosaic of images, each scaled to its own extreme.

    Parameters
    ----------
    images : ndarray of shape (n_atoms, height, width) or (n_atoms, height, width, 3)
        The atoms. Without colour, red is positive and blue negative.
    n_columns : int, default=None
        Images a row. None makes the mosaic about square.
    """

    images: Array
    n_columns: int | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        image_shape: tuple[int, ...] | None = None,
        *,
        view: str = "X",
        n_atoms: int | None = 64,
        n_columns: int | None = None,
        ax: Any = None,
    ) -> Self:
        """Draw the first ``n_atoms`` components of ``view``, or else its CCA weights.

        ``image_shape`` may be left out for square images.
        """
        side = _check_view(view).lower()
        check_count("n_atoms", n_atoms, also=(None,))
        check_count("n_columns", n_columns, also=(None,))
        if hasattr(type(final_step(estimator)[0]), "x_components_"):
            atoms = attribute(estimator, f"{side}_components_")[:n_atoms]
        else:
            atoms = attribute(estimator, f"{side}_weights_").T[:n_atoms]
        shape = (isqrt(atoms.shape[1]),) * 2 if image_shape is None else tuple(image_shape)
        if prod(shape) != atoms.shape[1] or len(shape) < 2 or shape[2:] not in ((), (3,)):
            raise ValueError(
                f"image_shape must be (height, width) or (height, width, 3) with {atoms.shape[1]} "
                f"values in all; got {image_shape}."
            )
        return cls(atoms.reshape(-1, *shape), n_columns).plot(ax)

    def _draw(self, ax: Any) -> None:
        count, height, width, *colour = self.images.shape
        n_columns = self.n_columns or ceil(count**0.5)
        size = ceil(count / n_columns) * (height + 1) - 1, n_columns * (width + 1) - 1
        mosaic = np.full((*size, *colour), 1.0 if colour else np.nan)
        for position, image in enumerate(self.images):
            top, left = position // n_columns * (height + 1), position % n_columns * (width + 1)
            scaled = 0.5 + image / 2 * reciprocal(abs(image).max())
            mosaic[top : top + height, left : left + width] = scaled
        ax.imshow(mosaic, cmap="coolwarm", vmin=0, vmax=1, interpolation="nearest")
        ax.set(xticks=[], yticks=[], frame_on=False)


def _features(estimator: Any, view: str, count: int) -> Array:
    """Return the positions of a view's columns that are not confounds."""
    return np.setdiff1d(np.arange(count), confounds_of(estimator) if view == "X" else ())


def _ends(bootstrap: Any, view: str, loadings: Array) -> Array:
    """Return the ends of a bootstrap's intervals, if they are about these very loadings."""
    estimate, *ends = getattr(bootstrap, f"{view.lower()}_loadings")
    if estimate.shape != loadings.shape or not np.allclose(estimate, loadings, 0, _SAME_LOADING):
        raise ValueError(
            "bootstrap has the intervals of other loadings than this estimator's. Call "
            "skcca.stats.bootstrap with this fitted estimator and the rows that it was fitted on."
        )
    return np.array(ends)


def _check_view(view: str) -> str:
    view = "X" if view == "x" else view
    check_choice("view", view, ("X", "y"))
    return view


def _named_loadings(estimator: Any, view: str, names: Any) -> tuple[Array, Any]:
    loadings = attribute(estimator, f"{view.lower()}_loadings_")
    return loadings, feature_names(estimator, view, len(loadings), names)
