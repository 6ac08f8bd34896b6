"""Gaps between groups in a binary classifier's decisions."""

from typing import Any

import numpy as np

from .._core.linalg import Array
from .._inputs.reading import read_weights
from .._inputs.targets import read_labels


def demographic_parity_difference(
    y_pred: Any, sensitive: Any, *, pos_label: Any = None, sample_weight: Any = None
) -> float:
    """Return the DDP: the gap in positive rate between groups.

    Parameters
    ----------
    y_pred : array-like of shape (n_samples,)
        Predicted classes.
    sensitive : array-like of shape (n_samples,)
        Each row's group. With more than two, the largest gap is returned. A single group,
        or a category of a pandas categorical without rows, is an error.
    pos_label : label, default=None
        The positive class. With two classes the gap is the same for either.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights.

    Returns
    -------
    gap : float
        From 0, which is parity, to 1.

    Examples
    --------
    >>> from skcca.metrics import demographic_parity_difference
    >>> demographic_parity_difference([1, 1, 1, 0], ["a", "a", "b", "b"])
    0.5
    """
    predicted = read_labels(y_pred, "y_pred")
    positive = _positive_label([predicted], pos_label, symmetric=True)
    everyone = np.ones(len(predicted), dtype=bool)
    return _gap(predicted == positive, everyone, sensitive, sample_weight, "rows")


def equal_opportunity_difference(
    y_true: Any, y_pred: Any, sensitive: Any, *, pos_label: Any = None, sample_weight: Any = None
) -> float:
    """Return the DEO: the gap in false negative rate between groups.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        True classes.
    y_pred : array-like of shape (n_samples,)
        Predicted classes.
    sensitive : array-like of shape (n_samples,)
        Each row's group. With more than two, the largest gap is returned. A single group,
        or a group with no truly positive row, is an error.
    pos_label : label, default=None
        The positive class. None means 1 or True, and is an error for other labels.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights.

    Returns
    -------
    gap : float
        From 0, which is equal opportunity, to 1.

    Examples
    --------
    >>> from skcca.metrics import equal_opportunity_difference
    >>> equal_opportunity_difference([1, 1, 1, 0], [1, 0, 1, 1], ["a", "a", "b", "b"])
    0.5
    """
    true, predicted = read_labels(y_true, "y_true"), read_labels(y_pred, "y_pred")
    if len(true) != len(predicted):
        raise ValueError(f"y_true has {len(true)} rows, but y_pred has {len(predicted)}.")
    positive = _positive_label([true, predicted], pos_label, symmetric=False)
    return _gap(predicted == positive, true == positive, sensitive, sample_weight, "positive rows")


def _positive_label(columns: list[Array], pos_label: Any, symmetric: bool) -> Any:
    labels = {label for column in columns for label in np.unique(column).tolist()}
    if any(isinstance(label, float) and not label.is_integer() for label in labels):
        raise ValueError("The predictions must be classes, not scores. Threshold them first.")
    if pos_label is not None:
        if pos_label not in labels and len(labels) > 1:
            raise ValueError(f"pos_label={pos_label!r} is not among the labels {labels}.")
        return pos_label
    if labels <= {0, 1} or labels <= {-1, 1}:
        return 1
    if symmetric and len(labels) <= 2:
        return max(labels)
    raise ValueError(f"The labels are {labels}. Name the positive one with pos_label.")


def _gap(outcome: Array, counted: Array, sensitive: Any, sample_weight: Any, what: str) -> float:
    """Return the range, over groups, of the outcome's rate among the counted rows."""
    groups = read_labels(sensitive, "sensitive")
    if len(groups) != len(outcome):
        raise ValueError(f"sensitive has {len(groups)} rows, but y_pred has {len(outcome)}.")
    names = getattr(getattr(sensitive, "dtype", None), "categories", np.unique(groups)).tolist()
    if len(names) < 2:
        raise ValueError(f"sensitive has only the group {names[0]!r}; a gap needs two groups.")
    weights = read_weights(sample_weight, len(groups))
    weights = counted * (1.0 if weights is None else weights)
    rates = []
    for name in names:
        if not (member := weights * (groups == name)).any():
            raise ValueError(
                f"The group {name!r} of sensitive is empty: it has no {what}, so its rate is "
                "undefined. Use more rows, or drop the group."
            )
        rates.append(member @ outcome / member.sum())
    return float(np.ptp(rates))
