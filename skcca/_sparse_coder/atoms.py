"""Initialising the atoms, and replacing those that are unused or that a new class needs."""

from collections.abc import Callable, Sequence

import numpy as np

from .._core.centered import Centered
from .._core.linalg import Array, ranks_within, reciprocal
from .._core.rows import Rows
from .._core.scatter import with_marginals
from .._core.sufficient_stats import SufficientStatistics
from .._ridge.dense import DenseSolver
from .dictionary import CodedBlock, CodedRows, CodeMoments, Dictionary, blend
from .lasso import Lasso
from .noise import Covariance, diagonal
from .solvers import OnlineSolver, least_squares
from .state import CodingBatch, CodingSettings, CodingState

#: The default number of atoms, but at most twice the views' width. Classes get at least the
#: second number each, within the third in all, and never fewer than one each.
_ATOMS, _CLASS_ATOMS, _MOST_ATOMS = 32, 3, 600
#: An atom starts as the mean of at most this many rows that are alike in y.
_GROUP_ROWS = 50
#: A first block with this many rows a column is too tall to overfit, and gets spare atoms.
_TALL, _SPARE_ATOMS = 4, 16
#: Rounds before the first spare atom is dropped, and between two drops.
_FULL_ROUNDS, _DROP_PERIOD = 12, 2
#: Shares of the median utility below which an atom is dead, or weak.
_DEAD_SHARE, _WEAK_SHARE = 0.005, 0.4
#: Weak atoms are replaced at this period, up to this step.
_SEARCH_PERIOD, _SEARCH_STEPS = 8, 96


def default_count(widths: Sequence[int], labelled: bool) -> int:
    """Return the number of atoms for views of these widths."""
    n_classes = widths[1] if labelled else 0
    for_classes = max(min(_CLASS_ATOMS * n_classes, _MOST_ATOMS), n_classes)
    return max(min(_ATOMS, 2 * sum(widths)), for_classes)


def first_atoms(
    labels: Array | None,
    rows: Rows,
    views: Sequence[Centered],
    weights: Array,
    n_atoms: int,
    rng: np.random.Generator,
) -> list[Array]:
    """Return means of rows of one class, or of rows close in canonical ridge scores.

    The latter may come with spare atoms, for :func:`pruned`.
    """
    if labels is not None:
        return _group_means(
            _class_groups(labels, np.unique(labels), n_atoms, rng), views, weights, rng
        )
    if len(weights) >= _TALL * max(sum(len(view.offset) for view in views), n_atoms):
        n_atoms += min(n_atoms, _SPARE_ATOMS)
    return _group_means(_near_groups(rows, views, n_atoms, rng), views, weights, rng)


def _atoms_for_new_classes(
    labels: Array,
    has_atoms: Array,
    atom_classes: Array,
    usage: Array,
    views: Sequence[Centered],
    weights: Array,
    rng: np.random.Generator,
) -> tuple[Array, list[Array]]:
    """Return the atoms to hand over to a block's new classes, and where those start.

    Each new class gets an even share. The classes that have most give up their least used.
    """
    late = np.setdiff1d(labels, np.flatnonzero(has_atoms))
    count = len(late) * (len(usage) // (has_atoms.sum() + len(late)))
    taken = np.lexsort((atom_classes, usage, -ranks_within(atom_classes, -usage)))[:count]
    return taken, _group_means(_class_groups(labels, late, count, rng), views, weights, rng)


def _group_means(
    groups: Sequence[Array], views: Sequence[Centered], weights: Array, rng: np.random.Generator
) -> list[Array]:
    # A trace of every row keeps atoms apart when the groups coincide.
    mixing = 0.05 * rng.standard_normal((len(weights), len(groups))) * np.sqrt(weights)
    for atom, rows in enumerate(groups):
        mixing[rows, atom] += weights[rows, 0] / weights[rows].sum()
    return [view.tdot(mixing) for view in views]


def pruned(
    atoms: list[Array],
    n_atoms: int,
    problem_of: Callable[[Array], Lasso],
    views: Sequence[Centered],
    weights: Array,
    squares: tuple[Covariance, ...],
    priors: tuple[Array, ...],
) -> list[Array]:
    """Train on the first block alone, and drop the least useful atom until few enough are left.

    Spare atoms avoid the local optimum in which one atom covers two patterns. The rounds
    are least squares, whichever solver follows.
    """
    online = OnlineSolver()
    noises, n_rounds = online.start(squares, priors)[0], 0
    while atoms[0].shape[1] > n_atoms:
        dictionary, n_rounds = Dictionary.normalised(atoms, noises)[0], n_rounds + 1
        problem = problem_of(dictionary.gram())
        codes = online.code(problem, dictionary.targets(views))
        block = CodedBlock(CodeMoments.of(codes, views, weights), squares, priors, 1.0, len(codes))
        atoms, noises, _ = least_squares(dictionary, None, block)
        if n_rounds > _FULL_ROUNDS and n_rounds % _DROP_PERIOD == 0:
            worst = atom_utility(weights[:, 0] @ codes**2, problem.gram, True).argmin()
            atoms = [np.delete(part, worst, axis=1) for part in atoms]
    return atoms


def _class_groups(
    labels: Array, classes: Array, n_atoms: int, rng: np.random.Generator
) -> list[Array]:
    members = sorted((np.flatnonzero(labels == c) for c in classes), key=len, reverse=True)
    per_class = -(-n_atoms // len(members))
    groups = []
    for atom in range(n_atoms):
        rows = members[atom % len(members)]
        size = min(max(len(rows) // min(per_class, 4), 1), _GROUP_ROWS)
        groups.append(rng.choice(rows, size, replace=False))
    return groups


def _near_groups(
    rows: Rows, views: Sequence[Centered], n_atoms: int, rng: np.random.Generator
) -> list[Array]:
    scatter = SufficientStatistics(
        tuple(len(view.offset) for view in views), pending=(rows,)
    ).scatter()
    scores = np.zeros((len(rows), 1))
    if all(diagonal.any() for diagonal in scatter.marginals.diagonals):
        ridges = [0.1 * scatter.marginals.samples.dof] * 2
        solution = DenseSolver().solve(
            with_marginals(scatter, scales=(True, True)), ridges, n_atoms
        )
        scores = views[0].dot(solution.views[0].weights) + views[1].dot(solution.views[1].weights)
        scores *= solution.values
    size = min(max(len(scores) // (2 * n_atoms), 1), _GROUP_ROWS)
    # Each seed is drawn far from the groups so far, as in k-means++.
    gaps, groups = (scores**2).sum(axis=1), []
    for _ in range(n_atoms):
        chances = gaps + 1e-12 * (gaps.max() or 1.0)
        seed = rng.choice(len(scores), p=chances / chances.sum())
        groups.append(np.argsort(((scores - scores[seed]) ** 2).sum(axis=1))[:size])
        gaps = np.minimum(gaps, ((scores - scores[groups[-1]].mean(axis=0)) ** 2).sum(axis=1))
    return groups


def atom_utility(usage: Array, gram: Array, signed: bool) -> Array:
    """Return the part of each atom's mean squared code that no busier atom could take over."""
    likeness = (abs(gram) if signed else np.maximum(gram, 0)) * (usage[:, None] < usage)
    return usage * (1 - likeness.max(axis=1) ** 2)


def replace_unused_atoms(
    atoms: Sequence[Array], state: CodingState[object], rows: CodedRows, rate: float
) -> tuple[Array, Array]:
    """Reinitialise unused atoms, in place, from the worst-fitted rows.

    Returns each atom's recent mean squared code, and 1 if it was kept or 0 if not.
    """
    usage = rows.weights[:, 0] @ rows.codes**2
    usage = usage if state.usage is None else blend(state.usage, usage, rate)
    unused = _unused_atoms(
        usage, rows.problem.gram, not rows.problem.positive, state.labelled, state.n_steps
    )
    kept = np.ones(len(usage))
    if len(unused) and usage.any():
        misfit = _misfit(rows.views, rows.dictionary, rows.codes)
        fresh = _replacements(rows.views, rows.dictionary.atoms, rows.codes, misfit, len(unused))
        for part, new_part in zip(atoms, fresh, strict=True):
            part[:, unused] = new_part
        kept[unused], usage[unused] = 0.0, np.median(usage)
    return usage, kept


def reassign_to_new_classes(
    atoms: Sequence[Array],
    usage: Array,
    kept: Array,
    state: CodingState[object],
    batch: CodingBatch,
    settings: CodingSettings,
) -> Array | None:
    """Hand atoms to classes that appear for the first time; return which have now appeared.

    ``atoms``, ``usage`` and ``kept`` change in place.
    """
    if state.has_atoms is None or batch.labels is None or state.has_atoms[batch.labels].all():
        return state.has_atoms
    rng, atom_classes = (
        np.random.default_rng([settings.seed, state.n_steps, 2]),
        atoms[1].argmax(axis=0),
    )
    taken, fresh = _atoms_for_new_classes(
        batch.labels, state.has_atoms, atom_classes, usage, batch.views, batch.weights, rng
    )
    for part, new_part in zip(atoms, fresh, strict=True):
        part[:, taken] = new_part
    kept[taken], usage[taken] = 0.0, np.median(usage)
    return state.has_atoms | np.isin(np.arange(len(state.has_atoms)), batch.labels)


def _unused_atoms(usage: Array, gram: Array, signed: bool, labelled: bool, n_steps: int) -> Array:
    """Return a few atoms to start again, given each one's mean squared code.

    Dead atoms always go. Early on, weak ones do too: they mark a local optimum, in which
    two atoms share one pattern while another pattern has none. With labels that gains nothing,
    and the weak atom may be a class's only one.
    """
    utility = atom_utility(usage, gram, signed)
    searching = not labelled and 0 < n_steps <= _SEARCH_STEPS and n_steps % _SEARCH_PERIOD == 0
    unused = np.flatnonzero(
        utility <= (_WEAK_SHARE if searching else _DEAD_SHARE) * np.median(utility)
    )
    return unused[np.argsort(utility[unused])][: max(len(usage) // 16, 1)]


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
