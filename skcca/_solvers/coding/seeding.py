"""Where atoms start, and where dead ones start again. Atoms stay near their start."""

from collections.abc import Sequence

import numpy as np

from ..._core.centered import Centered, dense, stack
from ..._core.linalg import Array
from ..._core.moments import Summary
from ..._core.rows import Block
from .. import ridge
from ..spectra import pair_of

#: An atom starts as the mean of at most this many rows that are alike in y.
_GROUP_ROWS = 50
#: Shares of the median worth below which an atom is dead, or weak.
_DEAD_SHARE, _WEAK_SHARE = 0.005, 0.4
#: Weak atoms are replaced at this period, up to this step.
_SEARCH_PERIOD, _SEARCH_STEPS = 8, 96


def first_atoms(
    block: Block,
    views: Sequence[Centered],
    weights: Array,
    n_atoms: int,
    labelled: bool,
    rng: np.random.Generator,
) -> list[Array]:
    """Return means of rows of one class, or of rows close in canonical ridge scores."""
    groups = (
        _class_groups(block, n_atoms, rng) if labelled else _near_groups(block, views, n_atoms, rng)
    )
    # A trace of every row keeps atoms apart when the groups coincide.
    mixing = 0.05 * rng.standard_normal((len(weights), n_atoms)) * np.sqrt(weights)
    for atom, rows in enumerate(groups):
        mixing[rows, atom] += weights[rows, 0] / weights[rows].sum()
    return [view.tdot(mixing) for view in views]


def _class_groups(block: Block, n_atoms: int, rng: np.random.Generator) -> list[Array]:
    labels = dense(stack([rows.y for rows in block])).argmax(axis=1)
    members = sorted(
        (np.flatnonzero(labels == c) for c in np.unique(labels)), key=len, reverse=True
    )
    per_class = -(-n_atoms // len(members))
    groups = []
    for atom in range(n_atoms):
        rows = members[atom % len(members)]
        size = min(max(len(rows) // min(per_class, 4), 1), _GROUP_ROWS)
        groups.append(rng.choice(rows, size, replace=False))
    return groups


def _near_groups(
    block: Block, views: Sequence[Centered], n_atoms: int, rng: np.random.Generator
) -> list[Array]:
    pair = pair_of(Summary((len(views[0].offset), len(views[1].offset)), pending=block))
    ridges = [0.1 * pair.tally.dof] * 2
    solution = ridge.solve(pair, *ridge.decompose(pair, ridges, scale=True), n_atoms)
    scores = views[0].dot(solution.x.weights) + views[1].dot(solution.y.weights)
    scores *= solution.singular_values
    size = min(max(len(scores) // (2 * n_atoms), 1), _GROUP_ROWS)
    # Each seed is drawn far from the groups so far, as in k-means++.
    gaps, groups = (scores**2).sum(axis=1), []
    for _ in range(n_atoms):
        chances = gaps + 1e-12 * (gaps.max() or 1.0)
        seed = rng.choice(len(scores), p=chances / chances.sum())
        groups.append(np.argsort(((scores - scores[seed]) ** 2).sum(axis=1))[:size])
        gaps = np.minimum(gaps, ((scores - scores[groups[-1]].mean(axis=0)) ** 2).sum(axis=1))
    return groups


def spent_atoms(use: Array, gram: Array, signed: bool, n_steps: int) -> Array:
    """Return a few atoms to start again, given each one's mean squared code.

    An atom's worth is the part of that which no busier atom could take over. Worthless
    atoms always go. Early on, weak ones do too: they mark a local optimum, in which two
    atoms share one pattern while another pattern has none.
    """
    likeness = (abs(gram) if signed else np.maximum(gram, 0)) * (use[:, None] < use)
    worth = use * (1 - likeness.max(axis=1) ** 2)
    searching = 0 < n_steps <= _SEARCH_STEPS and n_steps % _SEARCH_PERIOD == 0
    spent = np.flatnonzero(worth <= (_WEAK_SHARE if searching else _DEAD_SHARE) * np.median(worth))
    return spent[np.argsort(worth[spent])][: max(len(use) // 16, 1)]


def replacements(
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
