"""A permutation test that is valid for every component, with or without a ridge."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._core.centered import Centered
from .._core.linalg import Array, pad_columns
from .._inputs.fitted import read_as_fitted
from .._inputs.parameters import check_count
from .._solvers.exact import dense
from ._resampling import fit_copy, group_codes, repeat
from ._table import table


@dataclass(frozen=True, repr=False, eq=False)
class PermutationResult:
    """The result of :func:`permutation_test`, which prints as a table.

    Attributes
    ----------
    correlations : ndarray of shape (n_components,)
        The training correlations of the fitted estimator.
    p_value : ndarray of shape (n_components,)
        Never decreasing, so the family-wise error rate is controlled.
    statistic : ndarray of shape (n_components,)
        The regularised correlations, on a scale that stays finite for infinite ridges.
    null_distribution : ndarray of shape (n_permutations, n_components)
        The same statistic for each permutation.
    """

    correlations: Array
    p_value: Array
    statistic: Array
    null_distribution: Array

    def __repr__(self) -> str:
        return table({
            "Component": range(1, len(self.p_value) + 1),
            "Correlation": self.correlations,
            "Statistic": self.statistic,
            "Null 95%": np.quantile(self.null_distribution, 0.95, axis=0),
            "p-value": self.p_value,
        })  # fmt: skip


def permutation_test(
    estimator: Any,
    X: Any,
    y: Any,
    n_permutations: int = 999,
    random_state: Any = None,
    *,
    groups: Any = None,
    n_jobs: int | None = None,
) -> PermutationResult:
    """Test each canonical component by permuting the rows of one view.

    Component ``j`` is compared with the *largest* regularised correlation of permuted data
    from which the earlier components were removed (Winkler et al., 2020). Comparing it
    with the ``j``-th of the whole permuted data would reject far too often.

    Parameters
    ----------
    estimator : estimator
        A linear CCA estimator, fitted or not; it is not changed. The test uses its number
        of components, ridges and scaling, and solves exactly. Ridges or transformers that
        were chosen by looking at y stay fixed, which makes p-values somewhat too small.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The first view.
    y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
        The second view, or class labels.
    n_permutations : int, default=999
        The smallest possible p-value is ``1 / (n_permutations + 1)``.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the permutations.
    groups : array-like of shape (n_samples,), default=None
        Rows are permuted only within their group, such as a site or a batch.
    n_jobs : int, default=None
        Number of joblib workers. It does not change the result.

    Returns
    -------
    result : PermutationResult
        With one p-value a component.

    Examples
    --------
    >>> from skcca import CanonicalRidge
    >>> from skcca.datasets import make_paired_views
    >>> from skcca.stats import permutation_test
    >>> X, y = make_paired_views(300, 4, 3, correlations=(0.6,), random_state=0)
    >>> result = permutation_test(CanonicalRidge(2), X, y, 199, random_state=0)
    >>> (result.p_value < 0.01).tolist()
    [True, False]
    """
    check_count("n_permutations", n_permutations)
    model, X, y = fit_copy(estimator, X, y, groups)
    data = read_as_fitted(model, X, y)
    codes = group_codes(groups, len(data))
    if codes is not None and codes.max() + 1 == len(codes):
        raise ValueError("Every row has its own group, so groups leaves nothing to permute.")

    scatter = data.summary().scatter()
    given = [
        getattr(model, f"{name}_" if hasattr(model, f"{name}_") else name) for name in ("k1", "k2")
    ]
    spectra, ridges = dense.decompose(scatter, given, model.scale)
    whitened = []
    for view, mean, spectrum, k in zip(
        data.views, scatter.marginals.means, spectra, ridges, strict=True
    ):
        scores = np.vstack(
            [spectrum.reduce(Centered.about([rows], mean)) for rows in view.blocks()]
        )
        whitened.append(scores * dense.relative_gains(spectrum, k)[0] / np.sqrt(spectrum.values))
    # In these bases, removing the first j components is dropping the first j columns.
    left, observed, right = np.linalg.svd(whitened[0].T @ whitened[1])
    observed = observed[: model.n_components_]
    draw = partial(_draw, whitened[0] @ left, whitened[1] @ right.T, len(observed), codes)
    null = np.array(repeat(draw, n_permutations, random_state, n_jobs))

    observed, null = (pad_columns(values, model.n_components_) for values in (observed, null))
    exceeded = (null >= observed * (1 - 1e-9)).sum(axis=0)
    p_value = np.maximum.accumulate((exceeded + 1) / (n_permutations + 1))
    return PermutationResult(model.canonical_correlations_, p_value, observed, null)


def _draw(
    a: Array, b: Array, count: int, codes: Array | None, rng: np.random.Generator
) -> list[float]:
    order = rng.permutation(len(a))
    if codes is not None:
        shuffled = order[np.argsort(codes[order], kind="stable")]
        order[np.argsort(codes, kind="stable")] = shuffled
    cross = a.T @ b[order]
    return [np.linalg.svd(cross[j:, j:], compute_uv=False)[0] for j in range(count)]
