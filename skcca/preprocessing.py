"""Transformers that prepare a study's columns."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, _safe_indexing, assert_all_finite
from sklearn.utils.validation import check_is_fitted, validate_data

from ._core.linalg import Array, reciprocal
from ._core.matrices import to_dense
from ._core.warn import warn
from ._inputs.arrays import Layout
from ._inputs.columns import selected_columns
from ._inputs.containers import read_view
from ._inputs.frames import column_labels
from ._inputs.targets import read_labels
from ._multiview.views import as_given

__all__ = ["GroupCenterer"]


class GroupCenterer(TransformerMixin, BaseEstimator):
    """Take each subject's mean off its rows, for repeated measures.

    This is the within-subject part of a multilevel decomposition. The means come from the rows of
    each call, so it works on subjects that training never saw, as one-hot confounds cannot. Give
    all of a subject's rows together, and cross-validate with ``GroupKFold``. The functions of
    :mod:`skcca.stats` take its groups by themselves.

    Parameters
    ----------
    groups : column selector
        The one column of X that names each row's subject. It may have any type, and is dropped.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns of X, with that of the groups.
    feature_names_in_ : ndarray of str
        Their names, if they had any.

    Examples
    --------
    >>> from skcca.preprocessing import GroupCenterer
    >>> GroupCenterer(0).fit_transform([["a", 1], ["a", 3], ["b", 10], ["b", 20]]).ravel()
    array([-1.,  1., -5.,  5.])
    """

    def __init__(self, groups: Any) -> None:
        self.groups = groups

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the column of groups. Nothing else is learned.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The groups and the measurements.
        y : None
            Ignored.

        Returns
        -------
        self : GroupCenterer
            The fitted transformer.
        """
        X = _as_table(X)
        given = self.groups(X) if callable(self.groups) else self.groups
        positions = selected_columns(given, Layout(X.shape[1], column_labels(X)), "groups")
        if len(positions) != 1 or X.shape[1] < 2:
            raise ValueError(
                f"groups must select one column of X and leave others; it selects {len(positions)} "
                f"of {X.shape[1]} feature(s)."
            )
        validate_data(self, X, skip_check_array=True)
        self._position = positions[0]
        return self

    def transform(self, X: Any) -> Array:
        """Return the other columns, less their means within each group of these rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The groups and the measurements. NaN stays, and is left out of the means.

        Returns
        -------
        centred : ndarray of shape (n_samples, n_features - 1)
            float32 measurements give float32.
        """
        check_is_fitted(self)
        validate_data(self, X := _as_table(X), reset=False, skip_check_array=True)
        _, firsts, codes, sizes = np.unique(self._groups_of(X), True, True, True)
        if n_alone := np.count_nonzero(sizes == 1):
            warn(
                f"{n_alone} group(s) have one row, which centring turns into zeros. Give all of a "
                "subject's rows in one call, and cross-validate with GroupKFold."
            )
        others = np.delete(np.arange(X.shape[1]), self._position).tolist()
        view = read_view(_safe_indexing(X, others, axis=1), "X")
        rows = to_dense(as_given(view))
        assert_all_finite(rows, allow_nan=True, input_name="X")
        rows = rows - np.nan_to_num(rows[firsts])[codes]  # a column that is constant stays exact
        member = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
        means = member @ np.nan_to_num(rows) * reciprocal(member @ ~np.isnan(rows))
        return (rows - means[codes]).astype(view.dtype, copy=False)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns that are kept.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names for X's columns. They must be the fitted ones, if there were any.

        Returns
        -------
        names : ndarray of str
            All but that of the groups.
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return np.delete(names, self._position)

    def _groups_of(self, X: Any) -> Array:
        return read_labels(_safe_indexing(_as_table(X), self._position, axis=1), "groups")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_position")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _as_table(X: Any) -> Any:
    if sparse.issparse(X):
        raise TypeError("Centring would fill in a sparse X. Convert it with toarray first.")
    X = X if hasattr(X, "shape") else np.asarray(X, dtype=object)
    if len(X.shape) != 2:
        raise ValueError(f"X must be a table of rows and columns; got shape {X.shape}.")
    return X
