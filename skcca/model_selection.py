"""Choosing a model for accuracy and fairness together."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._core.linalg import Array
from ._inputs.params import check_number

__all__ = ["select_fair_model"]


def select_fair_model(
    cv_results: Mapping[str, Any],
    *,
    accuracy: str = "accuracy",
    unfairness: str | None = None,
    share: float = 0.9,
) -> int:
    """Return the fairest candidate among those that are nearly the most accurate.

    This is the validation procedure (NVP) of Donini et al. (2018). Pass it as
    ``GridSearchCV``'s ``refit``, with :func:`functools.partial` to set its options.

    Parameters
    ----------
    cv_results : mapping
        A search's ``cv_results_``, or any mapping from names to one value a candidate.
    accuracy : str, default="accuracy"
        The name of the scorer, or the key, that measures accuracy.
    unfairness : str, default=None
        The same for a gap such as DEO or DDP. Its sign is ignored, so a scorer made with
        ``greater_is_better=False`` works. None takes a search's only other scorer.
    share : float, default=0.9
        Candidates need this share of the best accuracy. Raise it where always predicting
        the majority class, which is perfectly fair, would qualify.

    Returns
    -------
    index : int
        The position of the winner. Ties go to the more accurate; NaN never wins.

    Examples
    --------
    >>> from skcca.model_selection import select_fair_model
    >>> results = {"mean_test_accuracy": [0.9, 0.85, 0.6], "mean_test_deo": [0.2, 0.05, 0.0]}
    >>> select_fair_model(results)
    1
    """
    check_number("share", share, maximum=1.0)
    scores = _column(cv_results, accuracy, "accuracy")
    if unfairness is None:
        others = [key for key in cv_results if key.startswith("mean_test_")]
        others = [key for key in others if key not in (accuracy, f"mean_test_{accuracy}")]
        if len(others) != 1:
            raise ValueError(f"Name the gap's scorer with unfairness=; the others are {others}.")
        unfairness = others[0]
    gaps = abs(_column(cv_results, unfairness, "unfairness"))
    if scores.shape != gaps.shape or not (valid := np.isfinite(scores + gaps)).any():
        raise ValueError("No candidate in cv_results has both a finite accuracy and a finite gap.")
    best = scores[valid].max()
    eligible = np.flatnonzero(valid & (scores >= best - (1 - share) * abs(best) - 1e-12))
    return int(eligible[np.lexsort((-scores[eligible], gaps[eligible]))[0]])


def _column(cv_results: Mapping[str, Any], name: str, argument: str) -> Array:
    for key in (f"mean_test_{name}", name):
        if key in cv_results:
            return np.asarray(cv_results[key], dtype=float)
    raise ValueError(
        f"{argument}={name!r} is not in cv_results. Give the search a scorer of that name, "
        "as in scoring={'accuracy': ..., 'deo': ...}."
    )
