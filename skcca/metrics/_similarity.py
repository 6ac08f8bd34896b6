"""How alike two representations of the same examples are, such as two networks' layers."""

from typing import Any, NamedTuple

import numpy as np

from .._core.linalg import Array
from .._core.memory import require_memory
from .._core.scatter import Scatter
from .._core.spectrum import Spectrum, kernel, reduced, view_spectrum
from .._core.warn import warn
from .._inputs.containers import in_one_order, read_view
from .._inputs.params import check_number
from .._inputs.reading import weighted
from .._ridge.solve import Prepared, dense_bytes
from ._correlation import _as_columns

#: With fewer rows a direction, unrelated layers have a mean canonical correlation near 0.4 or more.
_ROWS_A_DIRECTION = 5
#: CKA warns once its expected value for unrelated layers exceeds this.
_CHANCE_CKA = 0.2


def svcca(A: Any, B: Any, *, variance: float = 0.99) -> float:
    """Return the mean canonical correlation of two layers' leading principal components.

    This is the singular vector CCA of Raghu et al. (2017). It warns if there are fewer than five
    rows for each component kept, since unrelated layers then score high too.

    Parameters
    ----------
    A, B : array-like, sparse matrix or tensor of shape (n_samples, n_units)
        Activations on the same examples. The widths may differ. Flatten or pool any maps first.
    variance : float, default=0.99
        Each layer keeps the fewest components that explain this share of its variance.

    Returns
    -------
    similarity : float
        From 0 to 1. Rotating, shifting or scaling a whole layer does not change it.

    Examples
    --------
    >>> import numpy as np
    >>> from skcca.metrics import svcca
    >>> A = np.random.default_rng(0).standard_normal((500, 6))
    >>> round(svcca(A, 3 * A[:, ::-1]), 6)
    1.0
    """
    check_number("variance", variance, positive=True, maximum=1.0)
    layers = _Layers.of(A, B)
    counts = [_leading(spectrum.values, variance) for spectrum in layers.spectra]
    _warn_if_few_rows("svcca", layers.n_rows, counts, "Give more rows, or lower variance.")
    kept = layers.correlations[: counts[0], : counts[1]]
    return float(np.linalg.svd(kept, compute_uv=False).clip(max=1.0).mean())


def pwcca(A: Any, B: Any) -> float:
    """Return the canonical correlations' mean, weighted by how much of A each variate makes up.

    This is the projection-weighted CCA of Morcos et al. (2018). A variate's weight is the sum of
    its absolute inner products with A's centred units, so the order of the arguments matters. It
    warns if there are fewer than five rows for each direction of a layer.

    Parameters
    ----------
    A, B : array-like, sparse matrix or tensor of shape (n_samples, n_units)
        Activations on the same examples. The widths may differ. Flatten or pool any maps first.

    Returns
    -------
    similarity : float
        From 0 to 1. No invertible linear map of B changes it.

    Examples
    --------
    >>> import numpy as np
    >>> from skcca.metrics import pwcca
    >>> A, noise = np.random.default_rng(0).standard_normal((2, 5000, 2))
    >>> round(pwcca(A * [9, 1], np.c_[A[:, 0], noise[:, 0]]), 1)
    0.9
    """
    layers = _Layers.of(A, B, standardised=True)
    ranks = [len(spectrum.values) for spectrum in layers.spectra]
    _warn_if_few_rows("pwcca", layers.n_rows, ranks, "Give more rows, or use svcca or linear_cka.")
    left, correlations, _ = np.linalg.svd(layers.correlations, full_matrices=False)
    a = layers.spectra[0]
    products = a.expand(np.sqrt(a.values)[:, None] * left)
    weights = np.divide(1, a.unit**2, out=np.zeros_like(a.unit), where=a.unit > 0) @ abs(products)
    return float(np.average(correlations.clip(max=1.0), weights=weights))


def linear_cka(A: Any, B: Any) -> float:
    """Return the centred kernel alignment of two layers, with linear kernels.

    For centred layers it is ``|A.T @ B|**2 / (|A.T @ A| * |B.T @ B|)``, in the Frobenius norm
    (Kornblith et al., 2019). It warns if the rows are so few that shuffling those of one layer
    would still give 0.2 on average.

    Parameters
    ----------
    A, B : array-like, sparse matrix or tensor of shape (n_samples, n_units)
        Activations on the same examples. The widths may differ. Flatten or pool any maps first.

    Returns
    -------
    similarity : float
        From 0 to 1. Rotating, shifting or scaling a whole layer does not change it.

    Examples
    --------
    >>> import numpy as np
    >>> from skcca.metrics import linear_cka
    >>> A = np.random.default_rng(0).standard_normal((5000, 4))
    >>> round(linear_cka(A, A[:, :1]), 1)
    0.5
    """
    scatter = _scatter(A, B)
    marginals, n_rows = scatter.marginals, scatter.marginals.samples.n_rows
    traces = [diagonal.sum() for diagonal in marginals.diagonals]
    if few := scatter.few_rows():
        units = (np.full(width, t**-0.5) for width, t in zip(marginals.widths, traces, strict=True))
        a, b = (kernel(rows, rows, u) for rows, u in zip(few[0], units, strict=True))
        shared = np.vdot(a, b)
    else:
        a, b = (scatter.block(view, view) / traces[view] for view in (0, 1))
        shared = np.linalg.norm(scatter.block(0, 1) / traces[0] ** 0.5 / traces[1] ** 0.5) ** 2
    norms = np.linalg.norm(a) * np.linalg.norm(b)
    if (chance := 1 / norms / (n_rows - 1)) > _CHANCE_CKA:
        warn(
            f"linear_cka has too few rows for layers this wide: with {n_rows:,}, unrelated "
            f"ones would get about {chance:.2f}. Give more rows."
        )
    return float(np.clip(shared / norms, 0.0, 1.0))


class _Layers(NamedTuple):
    """Each layer's principal components, strongest first, and their ``correlations``."""

    spectra: list[Spectrum]
    correlations: Array
    n_rows: int

    @classmethod
    def of(cls, A: Any, B: Any, standardised: bool = False) -> "_Layers":
        scatter = _scatter(A, B)
        spectra = [view_spectrum(scatter, a, None if standardised else 0.0) for a in (0, 1)]
        a, b = (np.sqrt(spectrum.values) for spectrum in spectra)
        correlations = reduced(scatter, spectra, 0, 1) / a[:, None] / b
        return cls(spectra, correlations, scatter.marginals.samples.n_rows)


def _scatter(A: Any, B: Any) -> Scatter:
    a, b = map(read_view, map(_as_columns, in_one_order(A, B)), "AB")
    if len(a) != len(b):
        raise ValueError(f"A and B need the same rows; got {len(a)} and {len(b)}.")
    scatter = weighted((a, b), None).statistics().scatter()
    for name, diagonal in zip("AB", scatter.marginals.diagonals, strict=True):
        if not diagonal.any():
            raise ValueError(f"{name} is the same in every row. Give rows in which it varies.")
    scatter = Prepared.of(scatter).scatter
    require_memory(
        dense_bytes(scatter.marginals.widths, len(a), 0),
        f"Comparing {len(a):,} rows of {sum(scatter.marginals.widths):,} units",
        "Use fewer rows, or pool the units.",
    )
    return scatter


def _leading(variances: Array, share: float) -> int:
    return int(np.searchsorted(totals := np.cumsum(variances), share * totals[-1])) + 1


def _warn_if_few_rows(name: str, n_rows: int, counts: list[int], remedy: str) -> None:
    if n_rows < _ROWS_A_DIRECTION * max(counts):
        warn(
            f"{name} has too few rows: {n_rows:,}, for layers of {counts[0]:,} and {counts[1]:,} "
            f"directions, where unrelated layers would score high too. {remedy}"
        )
