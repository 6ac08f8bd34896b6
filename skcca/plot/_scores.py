"""Displays of scores and their correlations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.patches import Ellipse
from matplotlib.ticker import MaxNLocator

from .._base.linear import LinearMixin
from .._core.correlation import paired_correlations
from .._core.linalg import Array
from .._inputs.frames import ordered_categories
from .._inputs.params import check_choice, check_number
from .._inputs.targets import read_labels
from .._inspection import final_step, has_several_views, measured_views, paired_scores, unwrap
from ..metrics._correlation import view_loadings
from ._display import (
    AS_WRITTEN,
    Display,
    attribute,
    check_component,
    check_pair,
    legend,
    view_name,
    view_styles,
)

#: Numbers with more distinct values colour points on a scale, not by class.
_MOST_CLASSES = 10
#: Rows are the training ones if they are as many, and give its correlations this closely.
_SAME_CORRELATION = 1e-4
#: Fewer points lie on a line.
_FEWEST_FOR_ELLIPSE = 3


@dataclass(eq=False)
class PairedScoresDisplay(Display):
    """One component's scores in X against those in y.

    Parameters
    ----------
    x_scores, y_scores : ndarray of shape (n_samples,)
        The scores.
    component : int, default=0
        Their position, from 0. Pictures count from 1.
    hue : ndarray of shape (n_samples,), default=None
        Classes or numbers that colour the points.
    is_training : bool, default=False
        Whether the model was fitted on these rows, which the title then says.
    classes : sequence, default=None
        The order of the legend. None sorts it.
    """

    x_scores: Array
    y_scores: Array
    component: int = 0
    hue: Array | None = None
    is_training: bool = False
    classes: Sequence[Any] | None = None

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, component: int = 0, hue: Any = None, ax: Any = None
    ) -> Self:
        """Draw a fitted CCA estimator's scores on the rows ``X`` and ``y``."""
        x_scores, y_scores = paired_scores(estimator, X, y)
        check_component(component, x_scores.shape[1])
        model, found = unwrap(estimator)[0], paired_correlations(x_scores, y_scores)
        is_training = len(x_scores) == getattr(model, "n_samples_seen_", None) and np.allclose(
            found, getattr(model, "canonical_correlations_", found), 0, _SAME_CORRELATION
        )
        scores, colours = (
            (x_scores[:, component], y_scores[:, component]),
            _read_hue(hue, len(x_scores)),
        )
        return cls(*scores, component, colours, is_training, ordered_categories(hue)).plot(ax)

    def _draw(self, ax: Any) -> None:
        _scatter(ax, np.column_stack([self.x_scores, self.y_scores]), self.hue, self.classes)
        correlation = paired_correlations(self.x_scores[:, None], self.y_scores[:, None])[0]
        title = (
            f"Component {self.component + 1}: {'training ' * self.is_training}r = {correlation:.3f}"
        )
        ax.set(xlabel="Score in X", ylabel="Score in y", title=title)


@dataclass(eq=False)
class SamplesDisplay(Display):
    """The rows on two components, coloured by group, with an ellipse around each group.

    Parameters
    ----------
    scores : ndarray of shape (n_samples, 2)
        The positions.
    hue : ndarray of shape (n_samples,), default=None
        Classes or numbers that colour the points. Classes get ellipses.
    components : (int, int), default=(0, 1)
        The components' positions, from 0. Pictures count from 1.
    view : str, default=None
        The view whose scores they are.
    level : float or None, default=0.95
        The share that an ellipse holds of a Gaussian with its class's mean and covariance. It
        shows the spread of the rows, not the uncertainty of their mean. None draws none.
    variance : ndarray of shape (2,), default=None
        The share of the view's variance that each component explains.
    classes : sequence, default=None
        The order of the legend. None sorts it.
    """

    scores: Array
    hue: Array | None = None
    components: tuple[int, int] = (0, 1)
    view: str | None = None
    level: float | None = 0.95
    variance: Array | None = None
    classes: Sequence[Any] | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        components: tuple[int, int] = (0, 1),
        view: str | None = None,
        hue: Any = None,
        level: float | None = 0.95,
        ax: Any = None,
    ) -> Self:
        """Draw what a fitted estimator's ``transform`` gives, or the scores of one ``view``.

        ``hue`` defaults to y if that is labels. Rows that lack the view are left out. A model that
        was fitted on labels separates its training rows better than it will new ones.
        """
        check_number("level", level, positive=True, maximum=0.9999, also=(None,))
        scores = _scores_of(estimator, X, y, view)
        if hue is None and hasattr(unwrap(estimator)[0], "classes_"):
            hue = y
        hue, classes = _read_hue(hue, len(scores)), ordered_categories(hue)
        scores = scores[:, check_pair(components, scores.shape[1])]
        if not (rows := ~np.isnan(scores[:, 0])).any():
            raise ValueError(f"Every row of X lacks the view {view!r}. Choose another, or None.")
        hue = None if hue is None else hue[rows]
        variance = _variance(estimator, X, y, view, scores)
        return cls(scores[rows], hue, components, view, level, variance, classes).plot(ax)

    def _draw(self, ax: Any) -> None:
        for points, colour in _scatter(ax, self.scores, self.hue, self.classes):
            if self.level is not None and len(points) >= _FEWEST_FOR_ELLIPSE:
                variances, axes = np.linalg.eigh(np.cov(points.T))
                width, height = 2 * np.sqrt(-2 * np.log1p(-self.level) * abs(variances))
                angle = np.degrees(np.arctan2(axes[1, 0], axes[0, 0]))
                centre = tuple(points.mean(axis=0))
                ax.add_patch(Ellipse(centre, width, height, angle=angle, ec=colour, fill=False))
        ax.autoscale_view()
        whose = "" if self.view is None else f" of {self.view}"
        for side, axis in enumerate((ax.xaxis, ax.yaxis)):
            share = "" if self.variance is None else f" ({self.variance[side]:.0%} of variance)"
            axis.set_label_text(
                f"Component {self.components[side] + 1}{whose}{share}", **AS_WRITTEN
            )


@dataclass(eq=False)
class CorrelationsDisplay(Display):
    """Each component's correlation in training and on held-out rows. A gap is overfitting.

    Parameters
    ----------
    train : ndarray of shape (n_components,)
        The training correlations.
    held_out : ndarray of shape (n_components,), default=None
        The same on other rows.
    """

    train: Array
    held_out: Array | None = None

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any = None, y: Any = None, *, ax: Any = None
    ) -> Self:
        """Draw a fitted CCA estimator's correlations, and those on held-out ``X`` and ``y``."""
        train = attribute(estimator, "canonical_correlations_")
        held_out = None if X is None else paired_correlations(*paired_scores(estimator, X, y))
        return cls(train, held_out).plot(ax)

    def _draw(self, ax: Any) -> None:
        components = np.arange(1, len(self.train) + 1)
        ax.plot(components, self.train, "o-", label="Training")
        if self.held_out is not None:
            ax.plot(components, self.held_out, "s--", label="Held out")
        ax.axhline(0, color="0.7", linewidth=0.8)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.set(xlabel="Component", ylabel="Correlation", ylim=(None, 1.03))
        ax.legend()


def _scores_of(estimator: Any, X: Any, y: Any, view: str | None) -> Array:
    model, X, y = final_step(estimator, X, y if view == "y" else None)
    if view is not None and has_several_views(model):
        scores = model.transform_views(X, y)
        check_choice("view", view, list(scores))
        return np.asarray(scores[view], dtype=np.float64)
    check_choice("view", view_name(view or "X"), ("X", "y"))
    scores = paired_scores(model, X, y)[1] if view == "y" else model.transform(X)
    return np.asarray(scores, dtype=np.float64)


def _variance(estimator: Any, X: Any, y: Any, view: str | None, scores: Array) -> Array | None:
    """Return the mean squared correlation of some scores with the columns that they come from."""
    model = unwrap(estimator)[0]
    if not (has_several_views(model) or isinstance(model, LinearMixin)):
        return None
    views, confounds = measured_views(estimator, X, y if view == "y" else None)
    parts = views.values() if view is None else [views[view if view in views else view_name(view)]]
    loadings, varying = map(
        np.concatenate,
        zip(*(view_loadings(part, confounds, scores) for part in parts), strict=True),
    )
    return np.square(loadings).sum(axis=0) / max(varying.sum(), 1)


def _read_hue(hue: Any, n_rows: int) -> Array | None:
    if hue is not None and len(hue := read_labels(hue, "hue")) != n_rows:
        raise ValueError(f"hue has {len(hue)} rows, but X has {n_rows}.")
    return hue


def _scatter(
    ax: Any, points: Array, hue: Array | None, order: Sequence[Any] | None
) -> list[tuple[Array, str]]:
    """Draw points, and return those of each class with their colour."""
    common = {"s": float(np.clip(6000 / len(points), 4, 36)), "alpha": 0.8, "linewidths": 0}
    if hue is None:
        ax.scatter(*points.T, **common)
        return []
    labels = np.unique(hue) if order is None else np.array([c for c in order if c in hue])
    if order is None and len(labels) > _MOST_CLASSES and labels.dtype.kind in "fiu":
        ax.figure.colorbar(ax.scatter(*points.T, c=hue, **common), ax=ax)
        return []
    classes, entries = [], {}
    for label, style in zip(labels, view_styles(len(labels)), strict=True):
        classes.append((members := points[hue == label], style["color"]))
        entries[str(label)] = ax.scatter(*members.T, label=str(label), **common, **style)
    legend(ax, entries, ncols=1 + len(labels) // 7)
    return classes
