"""What a linear model's readout is to predict, and the rows that can calibrate a classifier."""

from functools import partial
from typing import Any

import numpy as np

from .._core.rows import Rows, block_weights, joined
from .._core.sufficient_stats import SufficientStatistics
from .._inputs.pairs import PairedData
from .._inputs.targets import Target
from .._solvers.readout import Task, TrainingRows

#: So many rows fix one number to within about 2%.
_MOST_ROWS = 10_000


def task_of(
    target: Target, state: Any, data: PairedData | None, half_life: float | None
) -> Task | None:
    """Return the readout's task, if it has one. ``data`` are the rows that ``fit`` was given."""
    if target.classifies:
        return Task(rows=_training_rows(state, data, half_life))
    return None if target.predicts == "nothing" else Task(amounts=target.amounts)


def _training_rows(
    state: Any, data: PairedData | None, half_life: float | None
) -> TrainingRows | None:
    """Return the rows that a state keeps, or else a sample of those that ``fit`` was given."""
    state = getattr(state, "statistics", state)
    if isinstance(state, SufficientStatistics) and state.has_its_rows:
        return TrainingRows(partial(_of_kept, state), are_kept=True)
    if data is None:
        return None
    data = data.faded(half_life)
    if len(data) > _MOST_ROWS:
        sample = np.random.default_rng(0).choice(data.positions(), _MOST_ROWS, replace=False)
        data = data.subset(np.sort(sample))
    return TrainingRows(data.gathered, are_kept=False)


def _of_kept(state: SufficientStatistics, function: Any) -> list[Any]:
    return [
        function(Rows(joined(state.pending).views, block_weights(state.pending, state.half_life)))
    ]
