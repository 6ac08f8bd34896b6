"""One view against the rest: a model of several views as a two-view problem for each of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._core.column_stats import update_columns
from .._core.linalg import Array, Matrix, inverse_root
from .._core.matrices import scaled, side_by_side
from .._core.warn import silence
from .._inputs.reading import read_new
from .._inputs.views import count_table
from .._inspection import design_of, fitted_views, given_counts
from .._ridge import CanonicalRidge
from .._sparse_cca import SparseCCA
from ._refitting import Refitter
from ._residuals import whitened_views


def against_the_rest(refitter: Refitter) -> Iterator[tuple[str, Refitter, Array]]:
    """Yield each view's name, a problem with it as y and the rest as X, and the rows that have it.

    The rest are the linked views side by side. Each is whitened under its own ridge, unless the
    model chooses columns, in which case the test chooses as many. A view that a row lacks stands at
    its mean there, so nothing that was imputed is evidence.
    """
    if refitter.has_supervised_steps():
        raise ValueError(
            "A test of several views cannot repeat a search, or a step that looks at y. Give it "
            "the MultiviewCCA with settings that were not chosen on these rows."
        )
    model, (views, confounds) = refitter.model, refitter.measured
    widths, fitted = [view.rows.shape[1] for view in views.values()], fitted_views(refitter.fitted)
    counts = np.array(
        count_table(model.n_components_, given_counts(model.get_params(), fitted), widths)
    )
    names, design, first = list(views), design_of(model), tuple(range(confounds.shape[1]))
    for a, (name, view) in enumerate(views.items()):
        kept, linked = view.present, np.flatnonzero(design[a]).tolist()
        y = _in_units(view.rows[np.flatnonzero(kept)], model.scale)
        is_whole = (counts == widths)[:, [a, *linked]].all()
        rest = []
        for b in linked:
            other = views[names[b]]
            rows = _in_units(other.rows[np.flatnonzero(kept)], model.scale)
            if is_whole:
                data = read_new(side_by_side([confounds[kept], rows]), y, None, "continuous")[1]
                ridges = model.ridge_[names[b]], np.inf
                rows = design[a, b] * whitened_views(data, first, ridges, False)[0].rows
            rest.append(rows)

        X = side_by_side([confounds[kept], *rest])
        count = min(model.n_components_, widths[a], X.shape[1] - len(first))
        shared = {"k2": model.ridge_[name], "confounds": list(first), "target_type": "continuous"}
        estimator: Any = CanonicalRidge(count, k1=np.inf, **shared)
        if not is_whole:
            estimator = SparseCCA(
                count,
                n_nonzero_x=counts[:count, linked].sum(axis=1).tolist(),
                n_nonzero_y=counts[:count, a].tolist(),
                scale=False,
                n_init=model.n_init,
                **shared,
            )
        pair = Refitter(estimator, X, y, None)
        with silence():  # the model itself has given the warnings that are about it
            _ = pair.fitted
        yield name, pair, kept


def _in_units(rows: Matrix, scale: bool) -> Matrix:
    """Return rows in the units of the model's ridges."""
    if not scale:
        return rows
    ones = np.ones(rows.shape[0])
    variance = update_columns(None, [rows], ones / len(ones), 1.0)[0].variance
    return scaled(rows, ones, inverse_root(variance * len(ones) / max(len(ones) - 1, 1)))
