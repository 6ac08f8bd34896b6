"""The classical tests, which assume independent rows and one Gaussian view."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from .._core.linalg import Array
from .._core.warn import warn
from .._inputs.arrays import PairedData
from .._inputs.params import TARGET_TYPES, check_choice
from .._inputs.reading import read_confounded
from .._ridge.dense import plain_correlations
from .._ridge.solve import Prepared
from ._order import require_independent
from ._residuals import Residuals
from ._stepwise import share_a_scale
from ._utils import by_component, frame, table

#: A finding at this level is checked against the tails of at most so many rows, in runs of so many.
_LEVEL, _CHECKED_ROWS, _RUN = 0.05, 20_000, 10
#: If the rows' squared norms vary this many times as much as Gaussian ones in both views, a finding
#: must reach the second level.
_HEAVY, _HEAVY_LEVEL = 2.5, 0.01


class OverallTest(NamedTuple):
    """A statistic of all the correlations together, with its F approximation."""

    statistic: float
    f_value: float
    df_num: float
    df_den: float
    p_value: float


@dataclass(frozen=True, repr=False, eq=False)
class SignificanceResult:
    """The result of :func:`significance_test`, which prints as a table.

    Attributes
    ----------
    correlations : ndarray of shape (n_components,)
        The canonical correlations.
    wilks_lambda, f_value, df_num, df_den, p_value : ndarray of shape (n_components,)
        Entry ``j`` tests that correlation ``j`` and all later ones are 0, with Rao's F.
    pillai, hotelling_lawley, roy : OverallTest
        Tests that all are 0. Roy's F is an upper bound, so its p-value is too small.
    """

    correlations: Array
    wilks_lambda: Array
    f_value: Array
    df_num: Array
    df_den: Array
    p_value: Array
    pillai: OverallTest
    hotelling_lawley: OverallTest
    roy: OverallTest

    def to_frame(self) -> Any:
        """Return the sequential tests as a pandas data frame, with a row a component."""
        names = "correlations", "wilks_lambda", "f_value", "df_num", "df_den", "p_value"
        return frame({name: getattr(self, name) for name in names})

    def __repr__(self) -> str:
        headings = ("F", "df num", "df den", "p-value")
        tests = (self.f_value, self.df_num, self.df_den, self.p_value)
        sequential = {
            "Correlation": self.correlations,
            "Wilks' lambda": self.wilks_lambda,
            **dict(zip(headings, tests, strict=True)),
        }
        values = zip(self.pillai, self.hotelling_lawley, self.roy, strict=True)
        overall = {
            "All components": ("Pillai", "Hotelling-Lawley", "Roy (F is a bound)"),
            **dict(zip(("Statistic", *headings), values, strict=True)),
        }
        return f"{by_component(sequential)}\n\n{table(overall)}"


def significance_test(
    X: Any, y: Any, *, target_type: str = "auto", confounds: Any = None
) -> SignificanceResult:
    """Test how many canonical correlations differ from 0.

    Read the rows in order, and stop at the first that is not significant. The tests hold
    for plain CCA on independent rows, with one view Gaussian given the other. Degrees of
    freedom count each view's rank, so redundant columns change nothing.

    The Hotelling-Lawley trace gets Pillai and Samson's F approximation. SAS's default is McKeon's,
    so on SAS's fitness club example it prints F = 2.64 with 19.05 denominator degrees of freedom,
    where this gives 2.49.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The first view.
    y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
        The second view, or class labels, for which this is one-way MANOVA.
    target_type : {"auto", "labels", "continuous"}, default="auto"
        How to read a one-column y.
    confounds : column selector, default=None
        Columns of X to regress out of both views, as in :class:`~skcca.CanonicalRidge`. Each
        independent one costs a row's degree of freedom.

    Returns
    -------
    result : SignificanceResult
        Sequential Wilks tests, and three overall ones.

    Raises
    ------
    ValueError
        If rows are too few for the columns, a correlation is 1, or a finding may be owed to rows
        that depend on their neighbours. Use :func:`permutation_test`.

    Warns
    -----
    UserWarning
        If a finding at the 5% level may be owed to outliers or heavy tails in both views.

    Examples
    --------
    >>> from skcca.datasets import make_paired_views
    >>> from skcca.stats import significance_test
    >>> X, y = make_paired_views(300, 4, 3, correlations=(0.6,), random_state=0)
    >>> (significance_test(X, y).p_value < 0.01).tolist()
    [True, False, False]
    """
    check_choice("target_type", target_type, TARGET_TYPES)
    schema, data = read_confounded(confounds, X, y, None, target_type)
    scatter = Prepared.of(data.statistics().scatter(), confounds=schema.confounds or ()).scatter
    rho, (p, q) = plain_correlations(scatter)
    n, squares = scatter.marginals.samples.n_rows, rho**2
    if p + q >= n - 1 or squares[0] > 1 - 1e-10:
        cause = (
            "a correlation is 1" if p + q < n - 1 else f"{n} rows are too few for ranks {p} and {q}"
        )
        raise ValueError(
            f"These tests are not valid for X and y: {cause}. Use skcca.stats.permutation_test "
            "with a CanonicalRidge whose k1 and k2 are above 0."
        )
    log_wilks = np.cumsum(np.log1p(-squares)[::-1])[::-1]
    a, b = p - np.arange(len(rho), dtype=float), q - np.arange(len(rho), dtype=float)
    root = np.sqrt(
        np.divide((a * b) ** 2 - 4, a**2 + b**2 - 5, out=np.ones(len(a)), where=a * b > 2)
    )
    df_num, df_den = a * b, (n - 1.5 - (p + q) / 2) * root - a * b / 2 + 1
    f_value = np.expm1(-log_wilks / root) * df_den / df_num

    s, widest, spare, odds = len(rho), max(p, q), n - p - q - 1, squares / (1 - squares)
    result = SignificanceResult(
        rho,
        np.exp(log_wilks),
        f_value,
        df_num,
        df_den,
        stats.f.sf(f_value, df_num, df_den),
        _overall(squares.sum(), squares.sum() / (s - squares.sum()), p * q, s * (spare + s)),
        _overall(odds.sum(), odds.sum() / s, p * q, s * (spare - 1) + 2),
        _overall(odds[0], odds[0], widest, n - 1 - widest),
    )
    _check_tails(result, data, schema.confounds or ())
    return result


def _check_tails(result: SignificanceResult, data: PairedData, confounds: tuple[int, ...]) -> None:
    """Warn if the last significant component may be owed to the rows' tails, or refuse their order.

    Under the null, Pillai's trace is too large by the mean product of the rows' squared norms.
    """
    last = int(np.cumprod(result.p_value <= _LEVEL).sum()) - 1
    if last < 0:
        return
    if (n_rows := len(data)) > _CHECKED_ROWS:  # a sample of runs, which keeps rows' neighbours
        rows = np.arange(n_rows)
        data = data.subset(rows[rows // _RUN % -(-n_rows // _CHECKED_ROWS) == 0])
    residuals = Residuals.of(data, confounds)
    require_independent(residuals)
    norms = residuals.statistic(last + 1).row_norms(last)
    if not norms.size:
        return
    widths = np.array([view.rows.shape[1] - last for view in residuals.views])
    heavy = (norms.var(axis=1) * widths / 2 > _HEAVY).all()
    if heavy or share_a_scale(norms):
        trace = n_rows * np.square(result.correlations[last:]).sum() / norms.prod(axis=0).mean()
        if stats.chi2.sf(trace, result.df_num[last]) > (_HEAVY_LEVEL if heavy else _LEVEL):
            warn(
                f"The p-value of component {last + 1} may be too small, since both views have "
                "outliers or heavy tails. Use skcca.stats.permutation_test."
            )


def _overall(statistic: float, ratio: float, df_num: int, df_den: int) -> OverallTest:
    f_value = float(ratio * df_den / df_num)
    p_value = float(stats.f.sf(f_value, df_num, df_den))
    return OverallTest(float(statistic), f_value, float(df_num), float(df_den), p_value)
