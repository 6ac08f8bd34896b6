"""A clustered heat map of the correlations between views' features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.patches import Patch
from scipy.cluster.hierarchy import dendrogram, linkage

from .._core.correlation import partial_correlations
from .._core.linalg import Array
from .._core.matrices import to_dense
from .._inputs.arrays import NumericView
from .._inputs.params import check_choice, check_count
from .._inspection import FittedView, confounds_of, final_step, fitted_views
from ._display import AS_WRITTEN, Display, check_component, counted, legend, view_styles

#: The depths of a strip of the views' colours and of a tree, as shares of the map's side.
_STRIP, _TREE = 0.025, 0.12
#: Names shrink to fit their rows, between these sizes in points.
_FONT_SIZES = 3, 9
#: The features of each view that ``top="auto"`` shows, if there are two views, and in all if not.
_MOST_A_SIDE, _MOST_IN_A_SQUARE = 40, 60


@dataclass(eq=False)
class CrossCorrelationsDisplay(Display):
    """Correlations between the features of different views, with similar ones side by side.

    Rows and columns are each clustered by average linkage, on the Euclidean distance between their
    correlations. ``row_order_`` and ``column_order_`` index the names in the order drawn.

    Parameters
    ----------
    correlations : ndarray of shape (n_rows, n_columns)
        NaN, which is drawn grey, for a feature that does not vary.
    row_names, column_names : sequence of str
        The features' names.
    row_views, column_views : sequence of str
        Their views, as the picture names them.
    """

    correlations: Array
    row_names: Sequence[str]
    column_names: Sequence[str]
    row_views: Sequence[str]
    column_views: Sequence[str]

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        views: Sequence[str] | None = None,
        component: int | None = None,
        top: int | str | None = "auto",
        ax: Any = None,
    ) -> Self:
        """Draw the correlations, in the rows given, of the features that a fitted model uses.

        Two ``views`` are the rows and the columns, and more make a square of all their features.
        None is every view, without labels if two are left. ``component`` limits the features to
        one component's, and ``top`` to so many of each view, by their largest loading: ``"auto"``
        is as many as can be read. Any confounds are regressed out, and each pair of views is
        judged on the rows that have both.
        """
        check_count("top", top, also=(None, "auto"))
        chosen = _chosen_views(fitted_views(estimator), views)
        if isinstance(top, str):
            top = _MOST_A_SIDE if len(chosen) == 2 else max(_MOST_IN_A_SQUARE // len(chosen), 1)
        model, X, y = final_step(estimator, X, y)
        x_view = model._read_x(X)
        confounds = _columns(x_view, np.array(confounds_of(model), dtype=int))
        values, names, titles = {}, [], []
        for name, view in chosen.items():
            shown, n_used = _strongest(view, component, top)
            source = model._read_pair(X, y).views[1] if view.side else x_view
            values[name] = _columns(source, view.columns[shown])
            names.append(view.names[shown].tolist())
            titles.append([counted(name, len(shown), n_used)] * len(shown))
        block = partial(_between, values, confounds)
        if len(chosen) == 2:
            return cls(block(*chosen), names[0], names[1], titles[0], titles[1]).plot(ax)
        square = np.block([[block(a, b) for b in chosen] for a in chosen])
        all_names, all_titles = (np.concatenate(by_view).tolist() for by_view in (names, titles))
        return cls(square, all_names, all_names, all_titles, all_titles).plot(ax)

    def _size(self) -> tuple[float, float]:
        return 9.0, 8.0

    def _draw(self, ax: Any) -> None:
        known = np.nan_to_num(self.correlations)
        (self.row_order_, left), (self.column_order_, above) = _tree(known), _tree(known.T)
        ordered = self.correlations[np.ix_(self.row_order_, self.column_order_)]
        image = ax.imshow(ordered, "RdBu_r", vmin=-1, vmax=1, aspect="auto", extent=(0, 1, 1, 0))
        image.set(interpolation="nearest", cmap=image.cmap.with_extremes(bad="0.7"))
        ax.figure.colorbar(image, ax=ax, label="Correlation", shrink=0.5)
        lines = [*left[..., ::-1], *above]
        ax.add_collection(LineCollection(lines, colors="0.3", linewidths=0.7, clip_on=False))

        titles = list(dict.fromkeys([*self.row_views, *self.column_views]))
        colours = dict(
            zip(titles, (style["color"] for style in view_styles(len(titles))), strict=True)
        )
        legend(ax, {title: Patch(color=colour) for title, colour in colours.items()}, above=True)
        sides = (
            (ax.yaxis, ax.barh, self.row_order_, self.row_names, self.row_views, 1),
            (ax.xaxis, ax.bar, self.column_order_, self.column_names, self.column_views, 0),
        )
        for axis, bar, order, names, views, dimension in sides:
            middles = (np.arange(len(order)) + 0.5) / len(order)
            bar(middles, -0.8 * _STRIP, 1 / len(order), 0, color=[colours[views[i]] for i in order])
            room = 72 * ax.bbox.size[dimension] / ax.figure.dpi / len(order)
            text = {"fontsize": np.clip(0.8 * room, *_FONT_SIZES), "rotation": 90 * (1 - dimension)}
            axis.set_ticks(middles, [names[i] for i in order], **text, **AS_WRITTEN)
        ax.yaxis.tick_right()
        ax.tick_params(length=0)
        ax.set(xlim=(-_STRIP - _TREE, 1), ylim=(1, -_STRIP - _TREE), frame_on=False)


def _chosen_views(views: dict[str, FittedView], names: Any) -> dict[str, FittedView]:
    if names is None:
        measured = [name for name, view in views.items() if not view.is_labels]
        names = measured if len(measured) > 1 else list(views)
    if isinstance(names, str) or len(set(names)) < 2:
        raise ValueError(f"views must name at least two of {list(views)}; got {names!r}.")
    for name in names:
        check_choice("Each of views", name, list(views))
    return {name: views[name] for name in names}


def _strongest(view: FittedView, component: int | None, top: int | None) -> tuple[Array, int]:
    """Return the features to show, round-robin over the components, and how many they use."""
    if component is not None:
        check_component(component, view.loadings.shape[1])
    components = slice(None) if component is None else [component]
    if not (used := np.flatnonzero(view.selected(components))).size:
        raise ValueError(f"component={component} is beyond the rank, and uses no feature.")
    strength = abs(view.loadings * (view.weights != 0))[used][:, components]
    ranks = np.where(strength > 0, np.argsort(np.argsort(-strength, axis=0), axis=0), len(used))
    return used[np.argsort(ranks.min(axis=1), kind="stable")[:top]], len(used)


def _columns(view: NumericView, positions: Array) -> Array:
    return np.vstack([to_dense(block[:, positions]) for block in view.blocks()])


def _between(values: dict[str, Array], confounds: Array, first: str, second: str) -> Array:
    a, b = values[first], values[second]
    rows = ~np.isnan(a[:, 0] + b[:, 0])
    if rows.sum() < confounds.shape[1] + 3:
        raise ValueError(
            f"Only {rows.sum()} row(s) have both {first!r} and {second!r}, too few for a "
            "correlation. Give more rows, or name other views."
        )
    return partial_correlations(a[rows], b[rows], confounds[rows])


def _tree(profiles: Array) -> tuple[Array, Array]:
    """Return the rows' order, and their tree's lines as points (along the map, outside it)."""
    if len(profiles) == 1:
        return np.zeros(1, int), np.zeros((0, 4, 2))
    tree = dendrogram(linkage(profiles, "average", optimal_ordering=True), no_plot=True)
    along, heights = np.array(tree["icoord"]) / (10 * len(profiles)), np.array(tree["dcoord"])
    outside = -_STRIP - _TREE * heights / (heights.max() or 1.0)
    return np.array(tree["leaves"]), np.stack([along, outside], axis=-1)
