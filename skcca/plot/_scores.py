"""Displays of scores and their correlations."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.ticker import MaxNLocator

from .._core.linalg import Array
from .._inputs.fitted import paired_scores
from .._inputs.targets import read_labels
from .._solvers.correlation import paired_correlations
from ._display import Display, attribute, check_component

#: Numbers with more distinct values colour points on a scale, not by class.
_MOST_CLASSES = 10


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
    """

    x_scores: Array
    y_scores: Array
    component: int = 0
    hue: Array | None = None

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, component: int = 0, hue: Any = None, ax: Any = None
    ) -> Self:
        """Draw a fitted CCA estimator's scores on the rows ``X`` and ``y``."""
        x_scores, y_scores = paired_scores(estimator, X, y)
        check_component(component, x_scores.shape[1])
        hue = None if hue is None else read_labels(hue, "hue")
        if hue is not None and len(hue) != len(x_scores):
            raise ValueError(f"hue has {len(hue)} rows, but X has {len(x_scores)}.")
        return cls(x_scores[:, component], y_scores[:, component], component, hue).plot(ax)

    def _draw(self, ax: Any) -> None:
        style = {
            "s": float(np.clip(6000 / len(self.x_scores), 4, 36)),
            "alpha": 0.8,
            "linewidths": 0,
        }
        if self.hue is None:
            ax.scatter(self.x_scores, self.y_scores, **style)
        elif len(labels := np.unique(self.hue)) > _MOST_CLASSES and labels.dtype.kind in "fiu":
            ax.figure.colorbar(ax.scatter(self.x_scores, self.y_scores, c=self.hue, **style), ax=ax)
        else:
            for label in labels:
                rows = self.hue == label
                ax.scatter(self.x_scores[rows], self.y_scores[rows], label=str(label), **style)
            ax.legend(fontsize="small", ncols=1 + len(labels) // 7)
        correlation = paired_correlations(self.x_scores[:, None], self.y_scores[:, None])[0]
        title = f"Component {self.component + 1}: r = {correlation:.3f}"
        ax.set(xlabel="Score in X", ylabel="Score in y", title=title)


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
