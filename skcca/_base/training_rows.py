"""Finding labelled training rows, to which a classifier's temperature can be fitted."""

from functools import partial
from typing import Any

import numpy as np

from .._core.rows import Rows, block_weights, joined
from .._core.sufficient_stats import SufficientStatistics
from .._inputs.pairs import PairedData
from .._solvers.readout import TrainingRows
from .._storage.learned import Learned

#: So many rows fix one number to within about 2%.
_MOST_ROWS = 10_000


def training_rows(
    learned: Learned[Any], data: PairedData | None, half_life: float | None
) -> TrainingRows | None:
    """Return the rows that a state keeps, or else a sample of those that ``fit`` was given."""
    if not learned.schema.has_labels:
        return None
    state = getattr(learned.state, "statistics", learned.state)
    if isinstance(state, SufficientStatistics) and state.moments is None:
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
