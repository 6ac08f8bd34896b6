"""A permutation test for every component, with ridges, confounds, groups and pipelines."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._base.solution import NotEnoughData
from .._core.linalg import Array, pad_columns, reciprocal
from .._core.matrices import scaled, side_by_side
from .._core.scatter import ridge_unit
from .._core.warn import silence, warn
from .._inputs.params import check_choice, check_count, draw_seed
from .._inputs.reading import read_new
from .._inspection import design_of, fitted_views, given_counts, ridge_scales, view_scores
from .._multiview.sparse_cca import SparseCCA
from .._multiview.views import by_view, count_table
from .._ridge.estimator import CanonicalRidge
from ._exchangeability import PERMUTE_CHOICES, PermutationScheme
from ._order import require_exchangeable, require_sound_shifts
from ._refitting import Refitter, Runner, joint_codes, quietly
from ._residuals import PrincipalScores, Residuals
from ._stepwise import (
    DenseStatistic,
    SparseStatistic,
    dense_residuals,
    share_a_scale,
    sparse_problem,
)
from ._utils import by_component, fisher, frame, known_mean, pair_correlations

#: Statistics that differ by less than this share are tied.
_TIE_TOL = 1e-9
#: So many shifts confirm a finding in rows that are mildly dependent.
_CONFIRMING_SHIFTS = 199


@dataclass(frozen=True, repr=False, eq=False)
class PermutationResult:
    """The result of :func:`permutation_test`, which prints as a table.

    Attributes
    ----------
    correlations : ndarray of shape (n_components,)
        The training correlations. If rows move within groups, they are those within the groups.
    p_value : ndarray of shape (n_components,)
        Never decreasing, so the family-wise error rate is controlled.
    statistic : ndarray of shape (n_components,)
        The regularised correlations, on a scale that stays finite for infinite ridges.
    null_distribution : ndarray of shape (n_permutations, n_components)
        What each permutation gives, on the scale of that statistic.
    view_p_value : dict of ndarray of shape (n_components,), or None
        For a ``MultiviewCCA``, by view: the p-values for "this view is unrelated to the others".
        ``p_value`` is then for "no two views are related", and the rest are means over the views.
    """

    correlations: Array
    p_value: Array
    statistic: Array
    null_distribution: Array
    view_p_value: dict[str, Array] | None = None

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row a component."""
        names = "correlations", "statistic", "p_value"
        by_view = {f"p_value_{name}": p for name, p in (self.view_p_value or {}).items()}
        return frame({name: getattr(self, name) for name in names} | by_view)

    def __repr__(self) -> str:
        return by_component({
            "Training r": self.correlations,
            "Statistic": self.statistic,
            "Null 95%": np.quantile(self.null_distribution, 0.95, axis=0),
            "p-value": self.p_value,
            **{f"p of {name}": p for name, p in (self.view_p_value or {}).items()},
        })  # fmt: skip


def permutation_test(
    estimator: Any,
    X: Any,
    y: Any = None,
    n_permutations: int = 999,
    random_state: Any = None,
    *,
    groups: Any = None,
    permute: str = "auto",
    permutations: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> PermutationResult:
    """Test each canonical component by permuting the rows of one view.

    Component ``j`` is compared with the *largest* regularised correlation of permuted data
    from which the earlier components were removed (Winkler et al., 2020). Comparing it
    with the ``j``-th of the whole permuted data would reject far too often.

    An ``"auto"`` ridge is chosen again for each permutation, which needs no new decomposition.
    The estimator's ``confounds`` are removed from the permuted rows too. If a step of a pipeline
    or a search looks at y, the whole estimator is fitted again for each permutation. If rows that
    are large in X are large in y, a component must also pass with such rows weighted down.

    A ``SparseCCA`` chooses its columns afresh for each permutation, which costs as much as a fit.
    A ``MultiviewCCA`` has each view tested against those that it is linked to, on the rows in which
    it was measured.

    Parameters
    ----------
    estimator : estimator
        A linear CCA estimator of two or more views, or a pipeline or search that ends in one. It is
        not changed. The test uses its number of components, ridges, scaling and confounds, and
        solves exactly.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The first view.
    y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
        The second view, or class labels. A ``MultiviewCCA`` may do without it.
    n_permutations : int, default=999
        The smallest possible p-value is ``1 / (n_permutations + 1)``.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the permutations.
    groups : array-like of shape (n_samples,), default=None
        Each row's site, batch, family or subject. None takes those of any ``GroupCenterer``.
    permute : {"auto", "within", "between", "between_same_size", "circular"}, default="auto"
        How rows move if there are ``groups``. "within" keeps each row in its group, and removes
        the groups' means as confounds. "between" exchanges whole groups, which must have equal
        sizes, and keeps the order of the rows in each. "between_same_size" exchanges each group
        with those of its own size. "circular" is for a series, with or without ``groups``: it
        shifts the rows in time, within each group. "auto" is "within", but refuses rows whose
        neighbours depend on each other in both views, unless that is mild and shifts agree.
    permutations : array-like of shape (n_permutations, n_samples), default=None
        Your own orders of the rows, as in a spin test. They replace ``n_permutations`` and
        ``permute``, and should not include the identity.
    n_jobs : int, default=None
        Number of joblib workers. It does not change the result.
    verbose : int, default=0
        Above 0, progress is printed.

    Returns
    -------
    result : PermutationResult
        With one p-value a component.

    Raises
    ------
    ValueError
        If the order of the rows would ruin the test: neighbours depend on each other under "auto",
        or under "circular" both views drift, or one is periodic.

    Examples
    --------
    >>> from skcca import CanonicalRidge
    >>> from skcca.datasets import make_paired_views
    >>> from skcca.stats import permutation_test
    >>> X, y = make_paired_views(300, 4, 3, correlations=(0.6,), random_state=0)
    >>> result = permutation_test(CanonicalRidge(2), X, y, 199, random_state=0)
    >>> (result.p_value < 0.01).tolist()
    [True, False]
    """
    runner, seed = Runner("permutation_test", n_jobs, verbose), draw_seed(random_state)
    refitter = Refitter.of(estimator, X, y, groups, seed)
    return run_permutations(refitter, n_permutations, permute, permutations, seed, runner)


def run_permutations(
    refitter: Refitter, n_permutations: int, permute: str, orders: Any, seed: int, runner: Runner
) -> PermutationResult:
    """Run :func:`permutation_test` on an estimator that is bound to its data."""
    if orders is not None:
        if permute not in ("auto", "within"):
            raise ValueError(f"Give permutations or permute={permute!r}, but not both.")
        scheme = PermutationScheme.given(orders, len(refitter))
        return _test(refitter, scheme, len(orders), seed, runner)
    check_count("n_permutations", n_permutations)
    check_choice("permute", permute, PERMUTE_CHOICES)
    codes, centred = refitter.group_codes, refitter.centred_groups
    if codes is not None and centred is not None and not permute.startswith("between"):
        codes = joint_codes(codes, centred)  # a centred row can only stand for one of its own group
    scheme = PermutationScheme.of(codes, permute, len(refitter))
    return _test(refitter, scheme, n_permutations, seed, runner)


def _test(
    refitter: Refitter, scheme: PermutationScheme, n_permutations: int, seed: int, runner: Runner
) -> PermutationResult:
    if not refitter.has_several_views:
        return _test_pair(refitter, scheme, n_permutations, seed, runner)
    count, results = refitter.model.n_components_, {}
    for name, pair, kept, alone in against_the_rest(refitter):
        found = _test_pair(pair, scheme.restricted(kept), n_permutations, seed, runner, alone)
        results[name] = (
            np.append(found.p_value, np.ones(count - len(found.p_value))),
            pad_columns(found.statistic, count),
            pad_columns(found.null_distribution, count),
        )
    p, statistics, nulls = map(np.array, zip(*results.values(), strict=True))
    scores = view_scores(refitter.fitted, refitter.X, refitter.y)
    return PermutationResult(
        known_mean(pair_correlations(scores, refitter.pairs, count), axis=0),
        # A relation takes two views, so this is Rüger's combination of the second smallest.
        np.minimum(np.sort(p, axis=0)[1] * len(p) / 2, 1.0),
        statistics.mean(axis=0),
        nulls.mean(axis=0),
        dict(zip(results, p, strict=True)),
    )


def _test_pair(
    refitter: Refitter,
    scheme: PermutationScheme,
    n_permutations: int,
    seed: int,
    runner: Runner,
    parts: Sequence[Callable[[Array | None], PrincipalScores]] = (),
) -> PermutationResult:
    """Test two views. A relation with any of some ``parts`` of X counts too, undiluted."""
    model, refits = refitter.model, refitter.has_supervised_steps()
    try:
        others = []
        for part in parts:
            with suppress(NotEnoughData):  # it is constant within the groups
                others.append(part(scheme.strata).usual())
        statistics = _Statistics.of(refitter, scheme, model.n_components_, refits, others=others)
    except NotEnoughData:
        if scheme.strata is None:
            raise
        warn(
            "Once the groups' means and any confounds are removed, a view does not vary, so every "
            'p-value is 1. If y describes whole groups, use permute="between".'
        )
        zeros = np.zeros((n_permutations, model.n_components_))
        return PermutationResult(zeros[0], zeros[0] + 1, zeros[0], zeros)
    draw: Callable[[Array], Array] = statistics.permuted
    if refits:
        draw = partial(statistics.refitted, refitter.for_refits(), statistics.null_moments())
    draws = runner.map(partial(_drawn, draw, scheme, seed), n_permutations)
    values = _best_of_ridges(np.array([statistics.values, *draws]))
    observed, null = values[0], values[1:]

    # A component whose rows share a scale takes the less favourable of its two variants.
    exceeded = (null >= observed * (1 - _TIE_TOL)).sum(axis=0)
    worse = statistics.shared_scale & (exceeded[-1] > exceeded[0])
    null, observed, exceeded = (
        np.where(worse, both[..., -1, :], both[..., 0, :]) for both in (null, observed, exceeded)
    )
    statistic, correlations = statistics.leading_pairs()
    # The running maximum of the p-values is the closed testing of Winkler et al. (2020).
    p_values = np.maximum.accumulate((exceeded + 1) / (n_permutations + 1))
    if scheme.is_circular:
        require_sound_shifts(statistics.residuals, scheme, p_values)
    if scheme.is_assumed:
        shifts = replace(scheme, is_circular=True, is_assumed=False)
        confirm = partial(_test_pair, refitter, shifts, _CONFIRMING_SHIFTS, seed, runner, parts)
        require_exchangeable(statistics.residuals, p_values, lambda: confirm().p_value)
    return PermutationResult(
        model.canonical_correlations_ if scheme.strata is None else correlations,
        p_values,
        statistic,
        null * statistic * reciprocal(observed),
    )


def _drawn(
    draw: Callable[[Array], Array], scheme: PermutationScheme, seed: int, number: int
) -> Array:
    return quietly(draw, scheme.order(seed, number))


def _best_of_ridges(values: Array) -> Array:
    """Reduce the third axis, of ridges, to the one that stands highest among the first, of orders.

    This is Westfall and Young's (1993) maximum statistic. It is put on the first ridge's scale.
    """
    if values.shape[2] == 1:
        return values[:, :, 0]
    centre = np.median(values, axis=0)
    spread = abs(values - centre).mean(axis=0)
    z_scores = (values - centre) * reciprocal(spread * (spread > _TIE_TOL))
    return np.maximum(centre[:, 0] + spread[:, 0] * z_scores.max(axis=2), 0.0)


@dataclass(frozen=True)
class _Statistics:
    """The statistics of the test. ``variants`` has the unweighted one, then any robust one.

    Each of those has an entry for each ridge that is searched. ``shared_scale`` marks the
    components whose rows have a scale in common, and so need both variants.
    """

    variants: Sequence[Sequence[DenseStatistic | SparseStatistic]]
    shared_scale: Array
    scheme: PermutationScheme
    principal: PrincipalScores
    residuals: Residuals

    @classmethod
    def of(
        cls,
        refitter: Refitter,
        scheme: PermutationScheme,
        count: int,
        refits: bool,
        robust: bool | None = None,
        others: Sequence[Residuals] = (),
    ) -> "_Statistics":
        """Prepare ``count`` components. If ``robust`` is None, the rows' norms decide.

        A test that ``refits`` the estimator searches the ridge that way, and needs only the chosen
        one. Any ``others`` are searched as further ridges are.
        """
        model, data, weights = refitter.model, refitter.data, None
        problem = sparse_problem(model, data)
        principal = PrincipalScores.of_model(model, data, scheme.strata, shrunk=problem is not None)
        ridges = [principal.as_fitted(model.n_components_)] if refits else principal.candidates()
        ridges += others
        if scheme.moves_groups:
            nuisance = principal.nuisance.with_families(scheme.units)
            ridges = [replace(residuals, nuisance=nuisance) for residuals in ridges]
            weights = np.ones(len(scheme.units))
        variants = [[residuals.statistic(count, weights) for residuals in ridges]]
        factors, residuals = [np.ones(len(data))], ridges[0]
        # Outliers that make a component of their own push each real one to a later position.
        shared_scale = np.maximum.accumulate([
            share_a_scale(variants[0][0].row_norms(j)) if robust is None else robust
            for j in range(count)
        ])  # fmt: skip
        if shared_scale.any():
            factors.append(residuals.robust_weights(use_y=not hasattr(model, "classes_")))
            variants.append([part.statistic(count, factors[-1]) for part in ridges])
        if problem is None:
            return cls(variants, shared_scale, scheme, principal, residuals)
        rows, sparse_variants = dense_residuals(data, residuals.nuisance), []
        for (variant,), factor in zip(variants, factors, strict=True):
            views = [factor[:, None] * view for view in rows]
            sparse_variants.append(
                [SparseStatistic.of(views, variant.nuisance, problem, scheme, count)]
            )
        return cls(sparse_variants, shared_scale, scheme, principal, residuals)

    def leading_pairs(self) -> tuple[Array, Array]:
        """Return the statistics that are reported, and the components' plain correlations."""
        if isinstance(plain := self.variants[0][0], SparseStatistic):
            return plain.observed[0], plain.observed[1]
        return self.principal.as_fitted(plain.count).leading_pairs(plain.count)

    @property
    def values(self) -> Array:
        """The statistics, by variant, ridge and component."""
        return np.array([[part.values for part in variant] for variant in self.variants])

    def permuted(self, order: Array) -> Array:
        """Return the statistics after one permutation."""
        return np.array([[part.permuted(order) for part in variant] for variant in self.variants])

    def refitted(self, refitter: Refitter, moments: tuple[Array, Array], order: Array) -> Array:
        """Refit after one permutation, and rescale its statistics to the null ``moments``."""
        permuted = refitter.permuted(order)
        try:
            other = _Statistics.of(permuted, self.scheme, 1, True, len(self.variants) > 1)
        except ValueError:  # such as a selector that finds nothing in permuted rows
            return np.zeros_like(self.values)
        (mean, std), (other_mean, other_std) = moments, other.null_moments()
        return np.tanh(mean + std * (fisher(other.values) - other_mean) / other_std)

    def null_moments(self) -> tuple[Array, Array]:
        """Return each statistic's null mean and standard deviation, on Fisher's z scale."""
        null = fisher(np.array([[part.null_sample()] for (part,) in self.variants]))
        return null.mean(axis=2), np.maximum(null.std(axis=2), _TIE_TOL)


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
