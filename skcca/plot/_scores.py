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
from .._core.matrices import to_dense
from .._inputs.containers import read_view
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

    A single component is drawn against a numeric y, or else by class, or else in the rows' order.

    Parameters
    ----------
    scores : ndarray of shape (n_samples, 2) or (n_samples, 1)
        The positions.
    hue : ndarray of shape (n_samples,), default=None
        Classes or numbers that colour the points. Classes get ellipses.
    components : tuple of int, default=(0, 1)
        The components' positions, from 0. Pictures count from 1.
    view : str, default=None
        The view whose scores they are.
    level : float or None, default=0.95
        The share that an ellipse holds of a Gaussian with its class's mean and covariance. It
        shows the spread of the rows, not the uncertainty of their mean. None draws none.
    variance : ndarray of shape (2,) or (1,), default=None
        The share of the view's variance that each component explains.
    classes : sequence, default=None
        The order of the legend. None sorts it.
    y : ndarray of shape (n_samples,), default=None
        What a single component is drawn against.
    """

    scores: Array
    hue: Array | None = None
    components: tuple[int, ...] = (0, 1)
    view: str | None = None
    level: float | None = 0.95
    variance: Array | None = None
    classes: Sequence[Any] | None = None
    y: Array | None = None

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        components: tuple[int, ...] | None = None,
        view: str | None = None,
        hue: Any = None,
        level: float | None = 0.95,
        ax: Any = None,
    ) -> Self:
        """Draw what a fitted estimator's ``transform`` gives, or the scores of one ``view``.

        ``components`` are one or two positions, and default to the first two that there are.
        ``hue`` defaults to y if that is labels. Rows that lack the view are left out. A model that
        was fitted on labels separates its training rows better than it will new ones.
        """
        check_number("level", level, positive=True, maximum=0.9999, also=(None,))
        scores = _scores_of(estimator, X, y, view)
        has_labels = hasattr(unwrap(estimator)[0], "classes_")
        if hue is None and has_labels:
            hue = y
        hue, classes = _read_hue(hue, len(scores)), ordered_categories(hue)
        components = (0, 1)[: scores.shape[1]] if components is None else components
        is_single = np.shape(components) == (1,)
        pair = check_pair([*components] * 2 if is_single else components, scores.shape[1])
        scores, amounts = scores[:, pair[: 2 - is_single]], None
        if not (rows := ~np.isnan(scores[:, 0])).any():
            raise ValueError(f"Every row of X lacks the view {view!r}. Choose another, or None.")
        hue = None if hue is None else hue[rows]
        variance = _variance(estimator, X, y, view, scores)
        if is_single and y is not None and not has_labels:
            values = read_view(y, "y").take(slice(None)) if np.ndim(y) > 1 else read_labels(y, "y")
            amounts = to_dense(values).ravel()[rows] if np.size(values) == len(rows) else None
        return cls(scores[rows], hue, components, view, level, variance, classes, amounts).plot(ax)

    def _draw(self, ax: Any) -> None:
        if len(self.components) == 1:
            self._draw_single(ax)
        else:
            self._draw_pair(ax)
        whose = "" if self.view is None else f" of {self.view}"
        for side, component in enumerate(self.components):
            share = "" if self.variance is None else f" ({self.variance[side]:.0%} of variance)"
            label = f"Component {component + 1}{whose}{share}"
            (ax.xaxis, ax.yaxis)[side].set_label_text(label, **AS_WRITTEN)

    def _draw_single(self, ax: Any) -> None:
        heights = np.arange(len(self.scores)) if self.y is None else self.y
        labels = _classes(self.hue, self.classes) if self.y is None else None
        if labels is not None:
            jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(heights))
            heights = (np.asarray(self.hue)[:, None] == labels).argmax(axis=1) + jitter
        _scatter(ax, np.column_stack([self.scores, heights]), self.hue, self.classes)
        if labels is None:
            ax.set_ylabel("Row" if self.y is None else "y")
        else:
            ax.set_yticks(range(len(labels)), list(map(str, labels)), **AS_WRITTEN)
            ax.get_legend().remove()

    def _draw_pair(self, ax: Any) -> None:
        for points, colour in _scatter(ax, self.scores, self.hue, self.classes):
            if self.level is not None and len(points) >= _FEWEST_FOR_ELLIPSE:
                variances, axes = np.linalg.eigh(np.cov(points.T))
                width, height = 2 * np.sqrt(-2 * np.log1p(-self.level) * abs(variances))
                angle = np.degrees(np.arctan2(axes[1, 0], axes[0, 0]))
                centre = tuple(points.mean(axis=0))
                ax.add_patch(Ellipse(centre, width, height, angle=angle, ec=colour, fill=False))
        ax.autoscale_view()


@dataclass(eq=False)
class CorrelationsDisplay(Display):
    """Each component's correlation in training and on held-out rows. A gap is overfitting.

    Parameters
    ----------
    train : ndarray of shape (n_components,)
        The training correlations.
    held_out : ndarray of shape (n_components,), default=None
        The same on other rows.
    expected : ndarray of shape (n_components,), default=None
        The model's own estimate of those, ``expected_correlations_``.
    """

    train: Array
    held_out: Array | None = None
    expected: Array | None = None

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any = None, y: Any = None, *, ax: Any = None
    ) -> Self:
        """Draw a fitted CCA estimator's correlations, and those on held-out ``X`` and ``y``."""
        train = attribute(estimator, "canonical_correlations_")
        held_out = None if X is None else paired_correlations(*paired_scores(estimator, X, y))
        expected = getattr(unwrap(estimator)[0], "expected_correlations_", None)
        return cls(train, held_out, expected).plot(ax)

    def _draw(self, ax: Any) -> None:
        components = np.arange(1, len(self.train) + 1)
        ax.plot(components, self.train, "o-", label="Training")
        if self.held_out is not None:
            ax.plot(components, self.held_out, "s--", label="Held out")
        if self.expected is not None:
            ax.plot(components, self.expected, "x:", color="C2", label="Expected of new rows")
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


def _classes(hue: Array | None, order: Sequence[Any] | None) -> Array | None:
    """Return the classes that colour the points, unless there are none, or numbers do."""
    if hue is None:
        return None
    if order is not None:
        return np.array([label for label in order if label in hue])
    labels = np.unique(hue)
    return None if len(labels) > _MOST_CLASSES and labels.dtype.kind in "fiu" else labels


def _scatter(
    ax: Any, points: Array, hue: Array | None, order: Sequence[Any] | None
) -> list[tuple[Array, str]]:
    """Draw points, and return those of each class with their colour."""
    common = {"s": float(np.clip(6000 / len(points), 4, 36)), "alpha": 0.8, "linewidths": 0}
    if hue is None:
        ax.scatter(*points.T, **common)
        return []
    if (labels := _classes(hue, order)) is None:
        ax.figure.colorbar(ax.scatter(*points.T, c=hue, **common), ax=ax)
        return []
    classes, entries = [], {}
    for label, style in zip(labels, view_styles(len(labels)), strict=True):
        classes.append((members := points[hue == label], style["color"]))
        entries[str(label)] = ax.scatter(*members.T, label=str(label), **common, **style)
    legend(ax, entries, ncols=1 + len(labels) // 7)
    return classes
