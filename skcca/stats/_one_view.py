"""One view against the rest: a model of several views as a two-view problem for each of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._core.linalg import Array
from .._core.matrices import scaled, side_by_side
from .._core.scatter.protocol import ridge_unit
from .._core.warn import silence
from .._inputs.reading import read_new
from .._inputs.views import by_view, count_table
from .._inspection import design_of, fitted_views, given_counts, ridge_scales
from .._ridge import CanonicalRidge
from .._sparse_cca import SparseCCA
from ._refitting import Refitter
from ._residuals import PrincipalScores


class OneView(NamedTuple):
    """The view ``name`` as the y of a ``pair``, whose X is the rest, on the rows that are ``kept``.

    Each of ``alone`` takes the rows' groups, and decomposes it with just one of the rest.
    """

    name: str
    pair: Refitter
    kept: Array
    alone: Sequence[Callable[[Array | None], PrincipalScores]]


def against_the_rest(refitter: Refitter) -> Iterator[OneView]:
    """Yield each view against the linked ones, which stand side by side.

    Each is whitened under its own ridge, unless the model chooses columns, in which case the test
    chooses as many. A view that a row lacks stands at its mean there, so nothing that was imputed
    is evidence.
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
    # The model's own "auto" ridges have seen which rows belong together.
    scales, given = ridge_scales(model), by_view("ridge", model.ridge, names, "auto")
    ridges = [
        k if k == "auto" else model.ridge_[name] for name, k in zip(names, given, strict=True)
    ]
    for a, (name, view) in enumerate(views.items()):
        kept, linked = view.present, np.flatnonzero(design[a]).tolist()
        y, is_whole = view.rows[np.flatnonzero(kept)], (counts == widths)[:, [a, *linked]].all()
        rest, alone = [], list[Callable[[Array | None], PrincipalScores]]()
        for b in linked:
            rows = views[names[b]].rows[np.flatnonzero(kept)]
            data = read_new(side_by_side([confounds[kept], rows]), y, None, "continuous")[1]
            if is_whole:
                alone.append(
                    partial(
                        PrincipalScores.of,
                        data,
                        first,
                        (ridges[b], ridges[a]),
                        (scales[b], scales[a]),
                    )
                )
                rest.append(design[a, b] * alone[-1](None).usual().views[0].rows)
            else:
                marginals = replace(
                    data.statistics().scatter().marginals, scales=(scales[b], False)
                )
                rest.append(
                    scaled(rows, np.ones(kept.sum()), ridge_unit(marginals, 0)[len(first) :])
                )

        X = side_by_side([confounds[kept], *rest])
        count = min(model.n_components_, widths[a], X.shape[1] - len(first))
        shared: dict[str, Any] = {
            "scale": (False, scales[a]),
            "confounds": list(first),
            "target_type": "continuous",
        }
        k2 = ridges[a] if is_whole else model.ridge_[name]
        estimator: Any = CanonicalRidge(
            count, k1="auto" if k2 == "auto" else np.inf, k2=k2, **shared
        )
        if not is_whole:
            estimator = SparseCCA(
                count,
                n_nonzero_x=counts[:count, linked].sum(axis=1).tolist(),
                n_nonzero_y=counts[:count, a].tolist(),
                k2=k2,
                n_init=model.n_init,
                **shared,
            )
        pair = Refitter(estimator, X, y, None)
        with silence():  # the model itself has given the warnings that are about it
            _ = pair.fitted
        yield OneView(name, pair, kept, alone if len(alone) > 1 else ())
