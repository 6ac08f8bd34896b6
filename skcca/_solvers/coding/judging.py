"""Finding rows on which to judge the readouts, where training has not supplied enough."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from ..._core.columns import Tally
from ..solution import NotEnoughData
from .passes import states
from .readout import CodingSolution, with_readout
from .state import CodingSettings, CodingState
from .trials import Trials

#: The classes' sample is cross-validated in this many folds, by fits of up to this many steps.
_FOLDS, _FOLD_STEPS = 4, 8
#: A linear classifier of this many times its rows is far better than a fold's, and is tried itself.
_FAR_MORE = 3


def trials_of(state: CodingState[object], settings: CodingSettings) -> Trials | None:
    """Return the state's trials if those are enough, and else cross-validate on its sample.

    That takes several short fits, so it waits until a class is asked for.
    """
    if state.sample is None or (state.trials and state.trials.are_enough):
        return state.trials
    widths = [len(columns.mean) for columns in state.columns]
    rows = state.sample.standing_for(state.tally.weight * state.columns[1].mean)
    labels, trials = state.sample.labels, Trials.none(widths[1])
    folds = np.argsort(np.lexsort((state.sample.keys, labels))) % _FOLDS
    for fold in range(min(_FOLDS, len(rows))):
        train, test = rows[np.flatnonzero(folds != fold)], np.flatnonzero(folds == fold)
        run = states(settings, widths, Tally.of(train.weights), partial(iter, [train]))
        with suppress(NotEnoughData):
            short = next(own for own in run if own.n_steps >= min(state.n_steps, _FOLD_STEPS))
            if state.tally.n_rows > _FAR_MORE * len(rows):
                short = replace(short, linear=state.linear)
            model = CodingSolution.of(with_readout(short, [train], settings), settings)
            trials += model.tried_on(rows[test], labels[test])
    return trials
