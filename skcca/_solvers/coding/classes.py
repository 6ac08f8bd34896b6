"""Making room in the coder's state for new classes. Their atoms come with their first rows."""

from dataclasses import replace

import numpy as np

from ..._core.classes import NewClasses
from ..._core.linalg import Array
from .covariance import (
    Covariance,
    CovarianceSketch,
    LowRankNoise,
    diagonal,
    mean_square,
    plus_diagonal,
)
from .dictionary import CodeMoments, Dictionary
from .gradient import GradientFactors
from .linear import LinearMoments
from .online import OnlineAverages
from .replay import ReplayBuffer
from .state import CodingState


def with_classes(state: CodingState[object], new: NewClasses) -> CodingState[object]:
    """Return the state with an entry for each new class wherever it has one a class."""
    solver_state, (x_form, y_form) = state.solver_state, state.forms
    if isinstance(solver_state, OnlineAverages):
        squares = solver_state.squares[0], _covariance(solver_state.squares[1], new)
        solver_state = replace(
            solver_state, codes=_moments(solver_state.codes, new), squares=squares
        )
    elif isinstance(solver_state, GradientFactors):
        x, y = solver_state.roots
        solver_state = replace(solver_state, roots=(x, _invertible(y, new)))
    if dictionary := state.dictionary:
        atoms, noises, filters = dictionary.atoms, dictionary.noises, dictionary.filters
        dictionary = Dictionary(
            (atoms[0], new.rows(atoms[1])),
            (noises[0], _invertible(noises[1], new)),
            (filters[0], new.rows(filters[1])),
        )
    if linear := state.linear:
        means = linear.means[0], new.rows(linear.means[1])
        linear = replace(linear, means=means, cross=new.columns(linear.cross))
    if replay := state.replay:
        replay = ReplayBuffer(new.block((replay.rows,))[0], new.places[replay.labels], replay.keys)
    return replace(
        state,
        stats=state.stats.with_classes(new),
        dictionary=dictionary,
        solver_state=solver_state,
        readout=state.readout and _moments(state.readout, new),
        forms=(x_form, y_form if isinstance(y_form, str) else new.rows(y_form)),
        has_atoms=None if state.has_atoms is None else new.rows(state.has_atoms),
        replay=replay,
        linear=linear,
        held_out=None,
    )


def as_classifier(state: CodingState[object]) -> CodingState[object]:
    """Prepare a stream that is told only now to classify. Its buffer stands for its rows."""
    if not state.labelled:
        return state
    if state.linear or not state.replay:
        return replace(state, held_out=None)
    rows = state.replay.standing_for(state.class_totals)
    views, centres = tuple(state.stats.centre(rows.views)), [c.mean for c in state.stats.columns]
    square = mean_square(views[0], rows.weights / rows.weights.sum(), state.forms[0])
    return replace(state, linear=LinearMoments.of(views, centres, rows.weights, square))


def _moments(moments: CodeMoments, new: NewClasses) -> CodeMoments:
    return replace(moments, products=(*moments.products[:-1], new.rows(moments.products[-1])))


def _covariance(old: Covariance, new: NewClasses) -> Covariance:
    if isinstance(old, CovarianceSketch):
        return CovarianceSketch(*map(new.rows, (old.diagonal, old.image, old.basis)))
    return new.square(old) if old.ndim == 2 else new.rows(old)


def _invertible(old: Covariance, new: NewClasses) -> Covariance:
    """Widen a noise, or its Cholesky factor, with the mean of its diagonal for each new class."""
    added: Array = diagonal(old).mean() * (1 - new.rows(np.ones(len(new.places))))
    if isinstance(old, LowRankNoise):
        return LowRankNoise(new.rows(old.unique) + added, new.rows(old.factor))
    wide = _covariance(old, new)
    return wide if isinstance(wide, CovarianceSketch) else plus_diagonal(wide, added)
