"""Displays of loadings, as named bars or as a line."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._core.linalg import Array
from .._inputs.params import check_choice, check_count
from .._inspection import fitted_views, selects_columns, unwrap
from ._display import AS_WRITTEN, Display, check_component, counted, legend, view_name, view_styles

#: Two fits of one model give loadings that agree this closely.
_SAME_LOADING = 1e-4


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
