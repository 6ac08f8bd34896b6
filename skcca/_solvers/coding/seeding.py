"""How many atoms there are, and where they start. Atoms stay near their start."""

from collections.abc import Callable, Sequence

import numpy as np

from ..._core.centered import Centered
from ..._core.linalg import Array, ranks_within
from ..._core.rows import Rows
from ..._core.summary import Summary
from ..exact.dense import DenseSolver
from .lasso import Lasso
from .model import CodedBlock, CodeMoments, Dictionary
from .online import OnlineSolver, least_squares

#: The default number of atoms, but at most twice the views' width. Classes get at least the
#: second number each, within the third in all, and never fewer than one each.
_ATOMS, _CLASS_ATOMS, _MOST_ATOMS = 32, 3, 600
#: An atom starts as the mean of at most this many rows that are alike in y.
_GROUP_ROWS = 50
#: A first block with this many rows a column is too tall to overfit, and gets spare atoms.
_TALL, _SPARE_ATOMS = 4, 16
#: Rounds before the first spare atom is dropped, and between two drops.
_FULL_ROUNDS, _DROP_PERIOD = 12, 2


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

    The latter may come with spare atoms, for :func:`thinned`.
    """
    if labels is not None:
        return _group_means(
            _class_groups(labels, np.unique(labels), n_atoms, rng), views, weights, rng
        )
    if len(weights) >= _TALL * max(sum(len(view.offset) for view in views), n_atoms):
        n_atoms += min(n_atoms, _SPARE_ATOMS)
    return _group_means(_near_groups(rows, views, n_atoms, rng), views, weights, rng)


def late_atoms(
    labels: Array,
    served: Array,
    owners: Array,
    use: Array,
    views: Sequence[Centered],
    weights: Array,
    rng: np.random.Generator,
) -> tuple[Array, list[Array]]:
    """Return the atoms to hand over to a block's new classes, and where those start.

    Each new class gets an even share. The classes that own most give up their least used.
    """
    late = np.setdiff1d(labels, np.flatnonzero(served))
    count = len(late) * (len(use) // (served.sum() + len(late)))
    taken = np.lexsort((owners, use, -ranks_within(owners, -use)))[:count]
    return taken, _group_means(_class_groups(labels, late, count, rng), views, weights, rng)


def _group_means(
    groups: Sequence[Array], views: Sequence[Centered], weights: Array, rng: np.random.Generator
) -> list[Array]:
    # A trace of every row keeps atoms apart when the groups coincide.
    mixing = 0.05 * rng.standard_normal((len(weights), len(groups))) * np.sqrt(weights)
    for atom, rows in enumerate(groups):
        mixing[rows, atom] += weights[rows, 0] / weights[rows].sum()
    return [view.tdot(mixing) for view in views]


def thinned(
    atoms: list[Array],
    n_atoms: int,
    problem_of: Callable[[Array], Lasso],
    views: Sequence[Centered],
    weights: Array,
    squares: tuple[Array, ...],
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
            worst = worth(weights[:, 0] @ codes**2, problem.gram, True).argmin()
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
    scatter = Summary(tuple(len(view.offset) for view in views), pending=(rows,)).scatter()
    scores = np.zeros((len(rows), 1))
    if all(diagonal.any() for diagonal in scatter.marginals.diagonals):
        ridges = [0.1 * scatter.marginals.tally.dof] * 2
        solution = DenseSolver().solve(scatter, ridges, True, n_atoms)
        scores = views[0].dot(solution.views[0].weights) + views[1].dot(solution.views[1].weights)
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


def worth(use: Array, gram: Array, signed: bool) -> Array:
    """Return the part of each atom's mean squared code that no busier atom could take over."""
    likeness = (abs(gram) if signed else np.maximum(gram, 0)) * (use[:, None] < use)
    return use * (1 - likeness.max(axis=1) ** 2)
