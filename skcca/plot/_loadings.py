"""Displays of loadings, as named bars or as a line."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any, Self

import numpy as np
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Circle
from matplotlib.transforms import Bbox

from .._core.linalg import Array
from .._inputs.params import check_choice, check_count, check_number
from .._inspection import fitted_views, selects_columns, unwrap
from ._display import (
    AS_WRITTEN,
    Display,
    check_component,
    check_pair,
    counted,
    legend,
    view_name,
    view_styles,
)

#: Two fits of one model give loadings that agree this closely.
_SAME_LOADING = 1e-4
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
class LoadingsDisplay(Display):
    """The features that correlate most with one component as named bars, or all of them as a line.

    Parameters
    ----------
    loadings : ndarray of shape (n_shown,)
        From the bottom bar to the top one, or along the line.
    names : sequence of str
        The features' names.
    view : str, default="X"
        Whose features they are: "X", "y" or one of a ``MultiviewCCA``'s views.
    component : int, default=0
        The component's position, from 0. Pictures count from 1.
    interval : ndarray of shape (2, n_shown), default=None
        The ends of confidence intervals.
    chosen : ndarray of shape (n_shown,), default=None
        For a sparse model, which features the component uses. The others get hollow bars.
    positions : ndarray of shape (n_shown,), default=None
        Where the features lie along a line, such as their wavelengths. None draws bars.
    """

    loadings: Array
    names: Sequence[str]
    view: str = "X"
    component: int = 0
    interval: Array | None = None
    chosen: Array | None = None
    positions: Array | None = None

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
        positions: Any = None,
        ax: Any = None,
    ) -> Self:
        """Draw the ``top`` loadings of a fitted CCA estimator's ``view``.

        Names come from the fitted tables or transformers unless ``feature_names`` is given.
        ``bootstrap``, a result of :func:`skcca.stats.bootstrap`, adds its intervals. It must
        come from this fitted estimator and its training rows. With ``positions``, such as
        wavelengths, all the view's features are drawn as a line, and any intervals as a band.
        """
        check_count("top", top, also=(None,))
        given = {"y_names" if (view := view_name(view)) == "y" else "x_names": feature_names}
        check_choice("view", view, list(views := fitted_views(estimator, **given)))
        chosen = views[view]
        check_component(component, chosen.loadings.shape[1])
        loadings = chosen.loadings[:, component]
        shown = np.argsort(-abs(loadings))[:top]
        shown = shown[np.argsort(loadings[shown])]
        if positions is not None:
            if (positions := np.asarray(positions, float)).shape != loadings.shape:
                raise ValueError(
                    f"positions has the shape {positions.shape}, but {view} has {len(loadings)} "
                    "features besides any confounds. Give one number for each."
                )
            positions = positions[shown := np.argsort(positions)]
        interval = None
        if bootstrap is not None:
            interval = _ends(bootstrap, view, estimator)[:, chosen.columns[shown], component]
        used = chosen.selected([component])
        marks = used[shown] if selects_columns(unwrap(estimator)[0]) and not used.all() else None
        names = chosen.names[shown].tolist()
        return cls(loadings[shown], names, view, component, interval, marks, positions).plot(ax)

    def _draw(self, ax: Any) -> None:
        colour = "C1" if self.view == "y" else "C0"
        label = f"Loading on component {self.component + 1} of {self.view}"
        if self.positions is None:
            self._draw_bars(ax, colour)
            ax.set_xlabel(label, **AS_WRITTEN)
        else:
            self._draw_line(ax, self.positions, colour)
            ax.set_ylabel(label, **AS_WRITTEN)

    def _draw_line(self, ax: Any, positions: Array, colour: str) -> None:
        ax.plot(positions, self.loadings, color=colour)
        if self.interval is not None:
            ax.fill_between(positions, *self.interval, color=colour, alpha=0.25, linewidth=0)
        if self.chosen is not None:
            dots = ax.scatter(positions[self.chosen], self.loadings[self.chosen], color=colour)
            legend(ax, {"Chosen": dots}, above=True)
        ax.axhline(0, color="0.3", linewidth=0.8)
        ax.set_xlabel("Position")

    def _draw_bars(self, ax: Any, colour: str) -> None:
        bars = _bars(ax, self.loadings, self.names, colour)
        if self.chosen is not None:
            entries = {}
            for bar, is_chosen in zip(bars, self.chosen, strict=True):
                bar.set(fill=bool(is_chosen), edgecolor=colour)
                entries["Chosen" if is_chosen else "Not chosen"] = bar
            legend(ax, dict(sorted(entries.items())), above=True)
        if self.interval is not None:
            ax.hlines(np.arange(len(self.loadings)), *self.interval, color="0.15", linewidth=1)


@dataclass(eq=False)
class SelectedLoadingsDisplay(Display):
    """The loadings of the features that one component uses, as named bars grouped by view.

    Parameters
    ----------
    loadings : dict of ndarray of shape (n_shown,)
        By view, from the top bar to the bottom one.
    names : dict of sequence of str
        The features' names.
    n_selected : dict of int
        How many features the component uses, whether they are shown or not.
    component : int, default=0
        The component's position, from 0. Pictures count from 1.
    """

    loadings: dict[str, Array]
    names: dict[str, Sequence[str]]
    n_selected: dict[str, int]
    component: int = 0

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, component: int = 0, top: int | None = 15, ax: Any = None
    ) -> Self:
        """Draw the ``top`` loadings of each view but labels, among its non-zero weights.

        A loading is a feature's correlation with its own view's score. Unlike a weight, it does
        not depend on the feature's units, nor shrink when a similar feature is selected too.
        """
        check_count("top", top, also=(None,))
        loadings, names, n_selected = {}, {}, {}
        for name, view in fitted_views(estimator).items():
            check_component(component, view.loadings.shape[1])
            if not view.is_labels:
                used = np.flatnonzero(view.selected([component]))
                shown = used[np.argsort(-abs(view.loadings[used, component]))[:top]]
                loadings[name] = view.loadings[shown, component]
                names[name], n_selected[name] = view.names[shown].tolist(), len(used)
        return cls(loadings, names, n_selected, component).plot(ax)

    def _size(self) -> tuple[float, float]:
        return 6.4, max(4.8, 1 + 0.14 * sum(map(len, self.names.values())))

    def _draw(self, ax: Any) -> None:
        counts = list(map(len, self.names.values()))
        colours = np.repeat([style["color"] for style in view_styles(len(counts))], counts)
        names = [name for by_view in self.names.values() for name in by_view]
        bars = _bars(ax, np.concatenate(list(self.loadings.values())), names, colours)
        ax.set(ylim=(len(names), -1), xlabel=f"Loading on component {self.component + 1}")
        ax.tick_params(axis="y", labelsize="x-small" if len(names) > 20 else None)
        entries = {
            counted(view, count, self.n_selected[view]): bars[end - 1]
            for view, count, end in zip(self.names, counts, np.cumsum(counts), strict=True)
            if count
        }
        legend(ax, entries, above=True)


def _bars(ax: Any, loadings: Array, names: Sequence[str], colour: Any) -> Any:
    positions = np.arange(len(loadings))
    bars = ax.barh(positions, loadings, color=colour)
    ax.axvline(0, color="0.3", linewidth=0.8)
    ax.set_yticks(positions, names, **AS_WRITTEN)
    ax.set_xlim(-1.03, 1.03)
    return bars


def _ends(bootstrap: Any, view: str, estimator: Any) -> Array:
    """Return the ends of a bootstrap's intervals, if they are about these very loadings."""
    fitted, (estimate, *ends) = (
        fitted_views(estimator)[view],
        bootstrap.y_loadings if view == "y" else bootstrap.x_loadings,
    )
    is_alike = (
        len(estimate) > fitted.columns.max() and estimate.shape[1] == fitted.loadings.shape[1]
    )
    if not (is_alike and np.allclose(estimate[fitted.columns], fitted.loadings, 0, _SAME_LOADING)):
        raise ValueError(
            "bootstrap has the intervals of other loadings than this estimator's. Call "
            "skcca.stats.bootstrap with this fitted estimator and the rows that it was fitted on."
        )
    return np.array(ends)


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
