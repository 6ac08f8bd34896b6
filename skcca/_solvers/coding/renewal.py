"""Starting atoms again: those that are spent, and those that a late class needs."""

from collections.abc import Sequence

import numpy as np

from ..._core.centered import Centered
from ..._core.linalg import Array, reciprocal
from . import seeding
from .intake import CodingBatch
from .model import CodedRows, Dictionary, blend, diagonal
from .state import CodingSettings, CodingState

#: Shares of the median worth below which an atom is dead, or weak.
_DEAD_SHARE, _WEAK_SHARE = 0.005, 0.4
#: Weak atoms are replaced at this period, up to this step.
_SEARCH_PERIOD, _SEARCH_STEPS = 8, 96


def replace_spent_atoms(
    atoms: Sequence[Array], state: CodingState[object], rows: CodedRows, rate: float
) -> tuple[Array, Array]:
    """Start spent atoms again, in place, from the worst-fitted rows.

    Returns each atom's recent mean squared code, and 1 if it was kept or 0 if not.
    """
    use = rows.weights[:, 0] @ rows.codes**2
    use = use if state.use is None else blend(state.use, use, rate)
    owners = None if state.served is None else atoms[1].argmax(axis=0)
    spent = _spent_atoms(
        use, rows.problem.gram, not rows.problem.positive, state.labelled, state.n_steps, owners
    )
    kept = np.ones(len(use))
    if len(spent) and use.any():
        misfit = _misfit(rows.views, rows.dictionary, rows.codes)
        fresh = _replacements(rows.views, rows.dictionary.atoms, rows.codes, misfit, len(spent))
        for part, new_part in zip(atoms, fresh, strict=True):
            part[:, spent] = new_part
        kept[spent], use[spent] = 0.0, np.median(use)
    return use, kept


def serve_late_classes(
    atoms: Sequence[Array],
    use: Array,
    kept: Array,
    state: CodingState[object],
    batch: CodingBatch,
    settings: CodingSettings,
) -> Array | None:
    """Hand atoms to classes that appear for the first time; return which have now appeared.

    ``atoms``, ``use`` and ``kept`` change in place.
    """
    if state.served is None or batch.labels is None or state.served[batch.labels].all():
        return state.served
    rng, owners = np.random.default_rng([settings.seed, state.n_steps, 2]), atoms[1].argmax(axis=0)
    taken, fresh = seeding.late_atoms(
        batch.labels, state.served, owners, use, batch.views, batch.weights, rng
    )
    for part, new_part in zip(atoms, fresh, strict=True):
        part[:, taken] = new_part
    kept[taken], use[taken] = 0.0, np.median(use)
    return state.served | np.isin(np.arange(len(state.served)), batch.labels)


def _spent_atoms(
    use: Array, gram: Array, signed: bool, labelled: bool, n_steps: int, owners: Array | None
) -> Array:
    """Return a few atoms to start again, given each one's mean squared code.

    Worthless atoms always go. Early on, weak ones do too: they mark a local optimum, in which
    two atoms share one pattern while another pattern has none. With labels that gains nothing,
    and the weak atom may be a class's only one. Given the atoms' ``owners``, a class keeps its best
    atom in use, however rare it is.
    """
    worth = seeding.worth(use, gram, signed)
    searching = not labelled and 0 < n_steps <= _SEARCH_STEPS and n_steps % _SEARCH_PERIOD == 0
    spent = np.flatnonzero(worth <= (_WEAK_SHARE if searching else _DEAD_SHARE) * np.median(worth))
    if owners is not None:
        best = np.zeros(owners.max() + 1)
        np.maximum.at(best, owners, use)
        spent = spent[(use[spent] < best[owners[spent]]) | (use[spent] == 0)]
    return spent[np.argsort(worth[spent])][: max(len(use) // 16, 1)]


def _replacements(
    views: Sequence[Centered],
    atoms: Sequence[Array],
    codes: Array,
    misfit: Array,
    count: int,
) -> list[Array]:
    """Return the residuals of the ``count`` rows with the largest ``misfit``."""
    rows = np.resize(np.argsort(-misfit), count)
    choice = np.zeros((len(codes), count))
    choice[rows, np.arange(count)] = 1.0
    return [
        view.tdot(choice) - part @ codes[rows].T for view, part in zip(views, atoms, strict=True)
    ]


def _misfit(views: Sequence[Centered], dictionary: Dictionary, codes: Array) -> Array:
    """Return each row's squared residual, with every column in units of its noise."""
    misfit = np.zeros(len(codes))
    for view, atoms, noise in zip(views, dictionary.atoms, dictionary.noises, strict=True):
        precision = reciprocal(diagonal(noise))
        filters = precision[:, None] * atoms
        shift = precision * view.offset
        misfit += (
            (view.data * view.data) @ precision - 2 * (view.data @ shift) + view.offset @ shift
        )
        misfit += (codes * (codes @ (atoms.T @ filters) - 2 * view.dot(filters))).sum(axis=1)
    return misfit
