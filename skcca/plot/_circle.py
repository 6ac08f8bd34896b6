"""The correlation circle."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any, Self

import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Circle
from matplotlib.transforms import Bbox

from .._core.linalg import Array
from .._inputs.params import check_count, check_number
from .._inspection import fitted_views, selects_columns, unwrap
from ._display import AS_WRITTEN, Display, check_pair, counted, legend, view_styles

#: The automatic threshold leaves at least so many features, and all those beyond this radius.
_FEWEST_SHOWN, _INNER_RADIUS = 100, 0.5
_LIMIT, _FONT = 1.15, "x-small"
#: A letter's width and a line's height, in units of the font's size.
_LETTER, _LINE = 0.62, 1.2
#: A layout engine may shrink the axes to this share after the names are placed.
_KEPT_BY_LAYOUT = 0.9
#: Where a name may stand, nearest first: in half its widths outward, and in lines up.
_PLACES = [(out, up * side) for up in (0.8, 1.8, 2.8, 3.8) for out in (0, 1) for side in (1, -1)]


@dataclass(eq=False)
class CorrelationCircleDisplay(Display):
    """The views' features, placed by their loadings on two components.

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
    threshold : float, default=0.0
        Features nearer than this to the centre are hidden. A dashed circle marks it.
    x_views : sequence of str, default=None
        The view of each of X's features, if X holds several.
    """

    x_loadings: Array
    y_loadings: Array
    x_names: Sequence[str]
    y_names: Sequence[str]
    components: tuple[int, int] = (0, 1)
    n_labels: int = 8
    threshold: float = 0.0
    x_views: Sequence[str] | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        components: tuple[int, int] = (0, 1),
        n_labels: int = 8,
        threshold: float | str = "auto",
        x_names: Any = None,
        y_names: Any = None,
        ax: Any = None,
    ) -> Self:
        """Draw a fitted CCA estimator's loadings. Names default to the fitted features'.

        Of a sparse model, only the features that the two components use are drawn. The ``"auto"``
        threshold is 0.5, or less if that would leave fewer than 100 features.
        """
        check_count("n_labels", n_labels, minimum=0)
        check_number("threshold", threshold, maximum=1, also=("auto",))
        sparse, parts = selects_columns(unwrap(estimator)[0]), []
        for name, view in fitted_views(estimator, x_names, y_names).items():
            pair = check_pair(components, view.loadings.shape[1])
            shown = view.selected(pair) if sparse else slice(None)
            labels = view.names[shown]
            parts.append((view.loadings[shown][:, pair], labels, np.full(len(labels), name)))
        points, names, views = map(np.concatenate, zip(*parts, strict=True))
        if isinstance(threshold, str):
            radii = np.sort(np.hypot(*points.T))
            threshold = (
                min(radii[-_FEWEST_SHOWN], _INNER_RADIUS) if radii[_FEWEST_SHOWN:].size else 0.0
            )
        x, y = views != "y", views == "y"
        sides = points[x], points[y], names[x].tolist(), names[y].tolist()
        return cls(*sides, components, n_labels, float(threshold), views[x].tolist()).plot(ax)

    def _size(self) -> tuple[float, float]:
        return 6.4, 6.4

    def _draw(self, ax: Any) -> None:
        for radius in (_INNER_RADIUS, 1.0):
            ax.add_patch(Circle((0, 0), radius, fill=False, color="0.75", linewidth=0.8))
        if self.threshold:
            ax.add_patch(Circle((0, 0), self.threshold, fill=False, color="0.4", linestyle="--"))
        ax.axhline(0, color="0.85", linewidth=0.8, zorder=0)
        ax.axvline(0, color="0.85", linewidth=0.8, zorder=0)
        first, second = (f"Component {component + 1}" for component in self.components)
        limits = -_LIMIT, _LIMIT
        ax.set(xlim=limits, ylim=limits, aspect="equal", xlabel=first, ylabel=second)

        points = np.vstack([self.x_loadings, self.y_loadings])
        x_views = ["X"] * len(self.x_names) if self.x_views is None else self.x_views
        views, radii = np.array([*x_views, *["y"] * len(self.y_names)]), np.hypot(*points.T)
        order = np.argsort(-radii, kind="stable")
        order = order[radii[order] >= self.threshold]
        size = float(np.clip(2000 / max(len(order), 1), 3, 18))
        titles, entries, queues = list(dict.fromkeys(views.tolist())), {}, []
        for view, style in zip(titles, view_styles(len(titles)), strict=True):
            members = order[views[order] == view]
            title = counted(view, len(members), int(sum(views == view)))
            entries[title] = ax.scatter(*points[members].T, s=size, alpha=0.7, label=view, **style)
            queues.append([(feature, style["color"]) for feature in members[: self.n_labels]])
        legend(ax, entries, above=True)
        self._name(ax, points, points[order], filter(None, chain(*zip_longest(*queues))))

    def _name(self, ax: Any, points: Array, drawn: Array, queue: Iterable[tuple[int, str]]) -> None:
        """Name features in turn, each in the nearest place that covers no point and no name."""
        names, taken = [*self.x_names, *self.y_names], list[Bbox]()
        inches = _KEPT_BY_LAYOUT * min(ax.bbox.size) / ax.figure.dpi
        em = FontProperties(size=_FONT).get_size_in_points() / 72 * 2 * _LIMIT / inches
        style = {"ha": "center", "va": "center", "fontsize": _FONT, **AS_WRITTEN}
        for feature, colour in queue:
            point, half = points[feature], em / 2 * np.array([_LETTER * len(names[feature]), _LINE])
            for out, up in _PLACES:
                centre = point + half * (np.copysign(out, point[0]), 2 * up)
                centre[0] = np.clip(centre[0], half[0] - _LIMIT, _LIMIT - half[0])
                box = Bbox([centre - half, centre + half])
                if not box.count_overlaps(taken) and not box.count_contains(drawn):
                    taken.append(box)
                    line = {"arrowstyle": "-", "color": colour, "linewidth": 0.4, "shrinkA": 0}
                    ax.annotate(
                        names[feature], point, centre, color=colour, arrowprops=line, **style
                    )
                    break
