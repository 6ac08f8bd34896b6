"""Rebuilding a stream that was stored in format version 1, from its plain form.

Both solvers then kept an average of their iterates, as RSG+ does. The preconditioned one's
becomes a sketch, spare columns included, and its online PCA becomes the metric.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._core.linalg import Array, column_dot, inverse_root, pad_columns, reciprocal
from ..._core.records import from_plain, to_plain
from .audit import Audit
from .averaging import Average, AveragedView
from .metric import metric_from, rank_for
from .passes import StochasticStream
from .preconditioned import Sketch, sketch_from
from .rsg_solver import RsgState
from .stepping import StreamState
from .stream import Statistics, StochasticSettings, StreamRidge

Plain = dict[str, Any]


def stream_from_1(old: Plain) -> Plain:
    """Return the plain form of a stream whose model, unless rows wait, is exactly as it was."""
    state: Plain | None = old["state"]
    stream: StochasticStream = from_plain(old | {"state": None})
    if state is None:
        return dict(to_plain(stream))
    settings, views = stream.settings, state["views"]
    seen = Statistics(from_plain(state["tally"]), from_plain(tuple(v["columns"] for v in views)))
    average = Average(
        tuple(AveragedView(v["average"], v["covariance"], v["lengths"]) for v in views),
        state["gram"],
    )
    iterates = (
        RsgState(from_plain(state["iterates"]), average)
        if stream.solver == "rsg+"
        else _sketch(average, state["iterates"], seen, settings)
    )
    pairs, width = average.pairs(seen, settings), settings.n_components
    moments = pad_columns(np.vstack([np.ones((2, pairs.rank)), pairs.correlations]), width)
    audit = (
        None
        if stream.history
        else Audit.of(pairs.standardised(width), moments, 1 / pairs.noise, 0.0)
    )
    stands = pairs.rank and not stream.pending
    solution = pairs.solution(seen, width) if stands else None
    return dict(
        to_plain(replace(stream, state=StreamState(seen, iterates, audit), solution=solution))
    )


def _sketch(average: Average, old: Plain, seen: Statistics, settings: StochasticSettings) -> Sketch:
    metrics = [
        metric_from(
            _factor(pca, scale, own.variance, ridge), own.variance, rank_for(len(scale), None)
        )
        for pca, scale, own, ridge in zip(
            old["metrics"], old["scales"], seen.columns, seen.ridges(settings), strict=True
        )
    ]
    pairs = average.pairs(seen, replace(settings, n_components=len(average.gram) // 2))
    views = pairs.standardised(pairs.rank)
    return sketch_from(views, pairs.correlations, metrics, seen, settings)


def _factor(pca: Plain, scale: Array, variance: Array, ridge: StreamRidge) -> Array:
    """Turn the eigenpairs of a scaled and regularised covariance into a factor of the plain one."""
    basis = pca["basis"]
    added = column_dot(basis, (ridge.penalty * scale**2)[:, None] * basis)
    spectrum = np.maximum(pca["spectrum"] - added, 0.0) / ridge.gain if ridge.gain else 0 * added
    factor = reciprocal(scale)[:, None] * basis * np.sqrt(spectrum)
    room = np.sqrt(variance) * inverse_root(np.square(factor).sum(axis=1))
    return factor * np.minimum(room, 1.0)[:, None]
