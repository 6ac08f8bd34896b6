"""A permutation test for every component, with ridges, confounds, groups and pipelines."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._core.linalg import Array, reciprocal
from .._core.warn import warn
from .._inputs.params import check_choice, check_count, draw_seed
from .._solvers.solution import NotEnoughData
from ._exchangeability import PERMUTE_CHOICES, Shuffles
from ._refitting import Runner, Study, take
from ._residuals import Residuals
from ._stepwise import Searched, Whitened, dense_residuals, go_together, sparse_problem
from ._utils import by_component, fisher, frame

#: Values that differ by less than this share are equal.
TIED = 1e-9


@dataclass(frozen=True, repr=False, eq=False)
class PermutationResult:
    """The result of :func:`permutation_test`, which prints as a table.

    Attributes
    ----------
    correlations : ndarray of shape (n_components,)
        The training correlations. With ``permute="within"``, they are those within the groups.
    p_value : ndarray of shape (n_components,)
        Never decreasing, so the family-wise error rate is controlled.
    statistic : ndarray of shape (n_components,)
        The regularised correlations, on a scale that stays finite for infinite ridges.
    null_distribution : ndarray of shape (n_permutations, n_components)
        What each permutation gives, on the scale of that statistic.
    """

    correlations: Array
    p_value: Array
    statistic: Array
    null_distribution: Array

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row a component."""
        names = "correlations", "statistic", "p_value"
        return frame({name: getattr(self, name) for name in names})

    def __repr__(self) -> str:
        return by_component({
            "Correlation": self.correlations,
            "Statistic": self.statistic,
            "Null 95%": np.quantile(self.null_distribution, 0.95, axis=0),
            "p-value": self.p_value,
        })  # fmt: skip


def permutation_test(
    estimator: Any,
    X: Any,
    y: Any,
    n_permutations: int = 999,
    random_state: Any = None,
    *,
    groups: Any = None,
    permute: str = "within",
    n_jobs: int | None = None,
    verbose: int = 0,
) -> PermutationResult:
    """Test each canonical component by permuting the rows of one view.

    Component ``j`` is compared with the *largest* regularised correlation of permuted data
    from which the earlier components were removed (Winkler et al., 2020). Comparing it
    with the ``j``-th of the whole permuted data would reject far too often.

    The estimator's ``confounds`` are removed from the permuted rows too. If a step of a pipeline
    or a search looks at y, the whole estimator is fitted again for each permutation. If rows that
    are large in X are large in y, a component must also pass with such rows weighted down.

    A ``SparseCCA`` chooses its columns afresh for each permutation, which costs as much as a fit.

    Parameters
    ----------
    estimator : estimator
        A linear CCA estimator, or a pipeline or search that ends in one. It is not changed. The
        test uses its number of components, ridges, scaling and confounds, and solves exactly.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The first view.
    y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
        The second view, or class labels.
    n_permutations : int, default=999
        The smallest possible p-value is ``1 / (n_permutations + 1)``.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the permutations.
    groups : array-like of shape (n_samples,), default=None
        Each row's site, batch, family or subject.
    permute : {"within", "between", "between_same_size"}, default="within"
        How rows move if there are ``groups``. "within" keeps each row in its group, and removes
        the groups' means as confounds. "between" exchanges whole groups, which must have equal
        sizes, and keeps the order of the rows in each. "between_same_size" exchanges each group
        with those of its own size.
    n_jobs : int, default=None
        Number of joblib workers. It does not change the result.
    verbose : int, default=0
        Above 0, progress is printed.

    Returns
    -------
    result : PermutationResult
        With one p-value a component.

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
    study = Study.of(estimator, X, y, groups, seed)
    return permute_study(study, n_permutations, permute, seed, runner)


def permute_study(
    study: Study, n_permutations: int, permute: str, seed: int, runner: Runner
) -> PermutationResult:
    """Run :func:`permutation_test` on a study."""
    check_count("n_permutations", n_permutations)
    check_choice("permute", permute, PERMUTE_CHOICES)
    model, shuffles = study.model, Shuffles.of(study.codes, permute, len(study))
    try:
        forms = Forms.of(study, shuffles, model.n_components_)
    except NotEnoughData:
        if shuffles.centred is None:
            raise
        warn(
            "Once the groups' means and any confounds are removed, a view does not vary, so every "
            'p-value is 1. If y describes whole groups, use permute="between".'
        )
        nothing = np.zeros((n_permutations, model.n_components_))
        return PermutationResult(nothing[0], nothing[0] + 1, nothing[0], nothing)
    draw: Callable[[np.random.Generator], Array] = forms.permuted
    if study.looks_at_y():
        draw = partial(forms.refitted, study.for_refits(), forms.yardstick())
    null, observed = np.array(runner.draw(draw, n_permutations, seed)), forms.values

    # A component whose rows share a scale takes the less favourable of its two forms.
    exceeded = (null >= observed * (1 - TIED)).sum(axis=0)
    worse = forms.shared & (exceeded[-1] > exceeded[0])
    null, observed, exceeded = (
        np.where(worse, own[..., -1, :], own[..., 0, :]) for own in (null, observed, exceeded)
    )
    statistic, correlations = forms.pairs()
    return PermutationResult(
        model.canonical_correlations_ if shuffles.centred is None else correlations,
        np.maximum.accumulate((exceeded + 1) / (n_permutations + 1)),
        statistic,
        null * statistic * reciprocal(observed),
    )


@dataclass(frozen=True)
class Forms:
    """The plain form of the problem, and after it any form with balanced rows.

    ``shared`` marks the components whose rows have a scale in common, and so need both.
    """

    forms: tuple[Whitened | Searched, ...]
    shared: Array
    shuffles: Shuffles
    residuals: Residuals

    @classmethod
    def of(
        cls, study: Study, shuffles: Shuffles, count: int, balance: bool | None = None
    ) -> "Forms":
        """Prepare ``count`` components. If ``balance`` is None, the rows' lengths decide."""
        model, data, weights = study.model, study.data, None
        problem = sparse_problem(model, data)
        residuals = Residuals.of_model(model, data, shuffles.centred, shrunk=problem is not None)
        if shuffles.moves_groups:
            nuisance = residuals.nuisance.with_families(shuffles.units)
            residuals, weights = replace(residuals, nuisance=nuisance), np.ones(len(shuffles.units))
        forms, factors = [residuals.whitened(count, weights)], [np.ones(len(data))]
        # Outliers that make a component of their own push each real one to a later place.
        shared = np.maximum.accumulate([
            go_together(forms[0].lengths(j)) if balance is None else balance for j in range(count)
        ])  # fmt: skip
        if shared.any():
            factors.append(residuals.balancing_weights(use_y=not hasattr(model, "classes_")))
            forms.append(residuals.whitened(count, factors[-1]))
        if problem is None:
            return cls(tuple(forms), shared, shuffles, residuals)
        rows, searched = dense_residuals(data, residuals.nuisance), []
        for form, own in zip(forms, factors, strict=True):
            views = [own[:, None] * view for view in rows]
            searched.append(Searched.of(views, form.nuisance, problem, shuffles, count))
        return cls(tuple(searched), shared, shuffles, residuals)

    def pairs(self) -> tuple[Array, Array]:
        """Return the statistics that are reported, and the components' plain correlations."""
        if isinstance(plain := self.forms[0], Searched):
            return plain.found[0], plain.found[1]
        return self.residuals.pairs(plain.count)

    @property
    def values(self) -> Array:
        """The statistics, with a row for each form."""
        return np.array([form.values for form in self.forms])

    def permuted(self, rng: np.random.Generator) -> Array:
        """Return the statistics after a shuffle."""
        order = self.shuffles.order(rng)
        return np.array([form.permuted(order) for form in self.forms])

    def refitted(
        self, study: Study, yardstick: tuple[Array, Array], rng: np.random.Generator
    ) -> Array:
        """Return the same for a model that is fitted again, on this one's ``yardstick``."""
        shuffled = replace(study, y=take(study.y, self.shuffles.order(rng)))
        try:
            other = Forms.of(shuffled, self.shuffles, 1, len(self.forms) > 1)
        except ValueError:  # such as a selector that finds nothing in shuffled rows
            return np.zeros_like(self.values)
        (mean, spread), (other_mean, other_spread) = yardstick, other.yardstick()
        return np.tanh(mean + spread * (fisher(other.values) - other_mean) / other_spread)

    def yardstick(self) -> tuple[Array, Array]:
        """Return each statistic's mean and spread on Fisher's scale, for unrelated rows."""
        null = fisher(np.array([form.by_chance() for form in self.forms]))
        return null.mean(axis=1), np.maximum(null.std(axis=1), TIED)
