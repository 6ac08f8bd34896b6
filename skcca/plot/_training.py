"""Displays of tuning and training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from .._core.linalg import Array
from .._inputs.params import check_choice
from .._inspection import (
    FittedView,
    final_step,
    fitted_views,
    given_counts,
    prepares_views,
    selects_columns,
)
from ._display import AS_WRITTEN, Display, attribute, legend

_STAR = {"color": "crimson", "markersize": 14, "markeredgecolor": "white", "zorder": 3}
#: Scores that differ by less than this share differ by rounding.
_NO_EFFECT = 1e-9


@dataclass(eq=False)
class RidgeGridDisplay(Display):
    """Cross-validated scores over k1 and k2 as a heat map, with a star on the best.

    If only one ridge was varied or has any effect, as with a y of one column, it is a curve.

    Parameters
    ----------
    k1s, k2s : sequence
        The ridges of the rows and of the columns.
    scores : ndarray of shape (len(k1s), len(k2s))
        NaN where a pair was not tried.
    """

    k1s: Sequence[Any]
    k2s: Sequence[Any]
    scores: Array

    @classmethod
    def from_estimator(cls, estimator: Any, *, scoring: str = "score", ax: Any = None) -> Self:
        """Draw a fitted ``CanonicalRidgeCV``, or a search such as ``GridSearchCV``.

        Each cell is the best over any other parameters that were searched. ``scoring``
        names the scorer of a search that has several.
        """
        check_is_fitted(estimator)
        results = getattr(estimator, "cv_results_", None) or getattr(
            final_step(estimator)[0], "cv_results_", {}
        )
        if f"mean_test_{scoring}" not in results:
            raise ValueError(f"estimator has no cv_results_ with mean_test_{scoring}.")
        best: dict[tuple[Any, Any], float] = {}
        for params, score in zip(results["params"], results[f"mean_test_{scoring}"], strict=True):
            ridges = {name.rpartition("__")[2]: value for name, value in params.items()}
            if "k1" in ridges or "k2" in ridges:
                cell = ridges.get("k1", "as set"), ridges.get("k2", "as set")
                best[cell] = np.fmax(best.get(cell, np.nan), score)
        if not best:
            raise ValueError("The search varied neither k1 nor k2.")
        k1s, k2s = (
            sorted(set(side), key=lambda k: (isinstance(k, str), k))
            for side in zip(*best, strict=True)
        )
        scores = np.array([[best.get((k1, k2), np.nan) for k2 in k2s] for k1 in k1s])
        return cls(k1s, k2s, scores).plot(ax)

    def _draw(self, ax: Any) -> None:
        k1s, k2s = (
            [k if isinstance(k, str) else f"{k:.3g}" for k in ks] for ks in (self.k1s, self.k2s)
        )
        names, score = ("k1 (ridge on X)", "k2 (ridge on y)"), "Cross-validated score"
        slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        for side, (ticks, scores) in enumerate(((k1s, self.scores), (k2s, self.scores.T))):
            curve = np.fmax.reduce(scores, axis=1)
            if not (curve[:, None] - scores > _NO_EFFECT * np.nanmax(abs(scores))).any():
                ax.plot(curve, "o-")
                ax.plot(np.nanargmax(curve), np.nanmax(curve), "*", **_STAR)
                ax.set_xticks(range(len(ticks)), ticks, **slanted)
                ax.set(xlabel=names[side], ylabel=score)
                return
        image = ax.imshow(self.scores, origin="lower", aspect="auto")
        ax.figure.colorbar(image, ax=ax, label=score)
        row, column = np.unravel_index(np.nanargmax(self.scores), self.scores.shape)
        ax.plot(column, row, "*", **_STAR)
        ax.set_xticks(range(len(k2s)), k2s, **slanted)
        ax.set_yticks(range(len(k1s)), k1s)
        ax.set(xlabel=names[1], ylabel=names[0])


@dataclass(eq=False)
class SparsityPathDisplay(Display):
    """Cross-validated scores against the number of columns kept, with a star on the best.

    A line joins the best candidate of each size, with bars of one standard deviation over the
    folds. The other candidates are faint.

    Parameters
    ----------
    counts : ndarray of shape (n_candidates,)
        How many columns a component uses, on average, in all the views but labels.
    scores, spreads : ndarray of shape (n_candidates,)
        The mean and standard deviation over the folds.
    view : str, default=None
        The view whose columns are counted, if it is only one.
    """

    counts: Array
    scores: Array
    spreads: Array
    view: str | None = None

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, view: str | None = None, scoring: str = "score", ax: Any = None
    ) -> Self:
        """Draw a fitted search, such as ``GridSearchCV``, over a sparse model's counts.

        The model may be any step of a pipeline. Candidates that failed are left out. ``scoring``
        names the scorer of a search that has several.
        """
        check_is_fitted(estimator)
        results = getattr(estimator, "cv_results_", {})
        if f"mean_test_{scoring}" not in results or not hasattr(estimator, "best_estimator_"):
            raise ValueError(
                f"estimator must be a search with refit, and with mean_test_{scoring} in its "
                "cv_results_."
            )
        views = fitted_views(_selector(estimator.best_estimator_))
        if view is not None:
            check_choice("view", view, list(views))
        scores, spreads = results[f"mean_test_{scoring}"], results[f"std_test_{scoring}"]
        counts = []
        for candidate in (kept := np.flatnonzero(np.isfinite(scores))):
            params = clone(results["params"][candidate], safe=False)
            model = _selector(clone(estimator.estimator).set_params(**params))
            counts.append(_n_columns(model, views, view))
        return cls(np.array(counts), scores[kept], spreads[kept], view).plot(ax)

    def _draw(self, ax: Any) -> None:
        order = np.lexsort((-self.scores, self.counts))
        best = order[np.unique(self.counts[order], return_index=True)[1]]
        ax.errorbar(self.counts[best], self.scores[best], self.spreads[best], fmt="o-", capsize=2)
        ax.scatter(self.counts, self.scores, s=10, color="0.7", zorder=1)
        top = best[self.scores[best].argmax()]
        ax.plot(self.counts[top], self.scores[top], "*", **_STAR)
        if self.counts.max() >= 10 * self.counts.min():
            ax.set_xscale("log")
            ax.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
            ax.xaxis.set_major_formatter("{x:g}")
        whose = "" if self.view is None else f" of {self.view}"
        ax.set_xlabel(f"Columns{whose} in each component", **AS_WRITTEN)
        ax.set_ylabel("Cross-validated score")


@dataclass(eq=False)
class ConvergenceDisplay(Display):
    """The objective after each pass of ``fit``.

    Parameters
    ----------
    history : ndarray of shape (n_passes,)
        The estimator's ``objective_history_``.
    label : str, default=None
        A name for the legend, to compare runs on one Axes.
    """

    history: Array
    label: str | None = None

    @classmethod
    def from_estimator(cls, estimator: Any, *, label: str | None = None, ax: Any = None) -> Self:
        """Draw the history of an iterative estimator that was trained by ``fit``."""
        history = attribute(estimator, "objective_history_")
        if not len(history):
            raise ValueError("estimator has no history: fit records one, partial_fit does not.")
        return cls(history, label).plot(ax)

    def _draw(self, ax: Any) -> None:
        passes = np.arange(1, len(self.history) + 1)
        ax.plot(passes, self.history, ".-", label=self.label, gid=self.label)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.set(xlabel="Pass", ylabel="Objective")
        if self.label is not None:
            handles, labels = ax.get_legend_handles_labels()
            named = {line.get_gid(): line for line in ax.lines if line.get_gid() is not None}
            legend(ax, named | dict(zip(labels, handles, strict=True)))


def _selector(estimator: Any) -> Any:
    """Return the first model within an estimator, fitted or not, that can leave columns out."""
    for part in (estimator, *estimator.get_params().values()):
        if prepares_views(part) and hasattr(part, "estimator_"):
            return _selector(part.estimator_)
        if selects_columns(part):
            return part
    raise TypeError(
        f"The search must be over a SparseCCA or a MultiviewCCA; got {type(estimator).__name__}."
    )


def _n_columns(model: Any, views: dict[str, FittedView], only: str | None) -> float:
    total = 0.0
    for (name, view), given in zip(
        views.items(), given_counts(model.get_params(), views), strict=True
    ):
        if name == only or (only is None and not view.is_labels):
            width = len(view.columns)
            total += np.mean([min(count or width, width) for count in np.atleast_1d(given)])
    return total
