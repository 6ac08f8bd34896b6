"""Refitting an estimator on subsets or permutations of its rows, in parallel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
from joblib import delayed, effective_n_jobs
from scipy import sparse
from sklearn import config_context, get_config
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import _safe_indexing, indexable

from .._core.linalg import Array, Matrix
from .._core.parallel import in_rounds
from .._core.warn import progress_bar, silence, warn
from .._inputs.array_api import on_host
from .._inputs.arrays import PairedData
from .._inputs.containers import in_one_order, is_dask
from .._inputs.folds import splits
from .._inputs.frames import check_indexes
from .._inputs.params import check_jobs, check_verbose
from .._inputs.targets import read_labels
from .._inspection import (
    MeasuredView,
    confounds_of,
    design_of,
    fitted_views,
    has_several_views,
    is_sampler,
    measured_views,
    prepares_views,
    read_as_fitted,
    ridge_scales,
    unwrap,
)
from .._multiview.views import by_view
from .._ridge.cv import CanonicalRidgeCV
from .._ridge.problem import linked_pairs
from ..preprocessing import GroupCenterer

#: Two ways to compute the same values agree within this share of the largest.
_VALUE_TOL = 1e-9
#: Two fits of a random estimator to the same rows have loadings that agree within this.
_LOADING_TOL = 0.02
_T = TypeVar("_T")
#: Progress is shown this many times.
_REPORTS = 20


@dataclass(frozen=True)
class Refitter:
    """An unfitted estimator, bound to both views as it takes them and to any groups."""

    estimator: Any
    X: Any
    y: Any
    groups: Any

    @classmethod
    def of(cls, estimator: Any, X: Any, y: Any, groups: Any, seed: int) -> "Refitter":
        """Copy the estimator, and seed each step whose ``random_state`` is None.

        Rows that a ``GroupCenterer`` centres together depend on each other, so its groups are the
        default ones.
        """
        check_indexes(X, groups=groups)
        copy = _unfrozen(clone(estimator))
        unseeded = (
            name
            for name, value in copy.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        )
        copy.set_params(**dict.fromkeys(unseeded, seed))
        X, y, groups = map(on_host, in_one_order(X, y, groups))
        X, y = (view if is_dask(view) else indexable(view)[0] for view in (X, y))
        refitter = cls(copy, X, y, groups)
        if groups is None and (centred := refitter.centred_groups) is not None:
            return replace(refitter, groups=centred)
        return refitter

    def __len__(self) -> int:
        return len(self.measured[1]) if self.has_several_views else len(self.data)

    def fit(self, **arguments: Any) -> Any:
        """Return a fitted clone."""
        if self.groups is not None:
            needed = _group_arguments(self.estimator, self.groups)
            routed = get_config()["enable_metadata_routing"]
            arguments |= {"groups": self.groups} if needed and routed else needed
        return clone(self.estimator).fit(self.X, self.y, **arguments)

    @cached_property
    def fitted(self) -> Any:
        """A clone, fitted on all the rows."""
        return self.fit()

    @property
    def is_bare(self) -> bool:
        """Whether the estimator is the model itself, with nothing around it."""
        return self.model is self.fitted

    @property
    def resamples_rows(self) -> bool:
        """Whether a sampler stands before the model, which then sees other rows than these."""
        return any(map(is_sampler, self.estimator.get_params().values()))

    @cached_property
    def model(self) -> Any:
        """The linear CCA model at the end of the fitted clone."""
        model = unwrap(self.fitted)[0]
        is_linear = hasattr(model, "canonical_correlations_") and hasattr(model, "x_loadings_")
        if not (is_linear or has_several_views(model)):
            raise TypeError(
                "estimator must be one of skcca's linear CCA estimators, or a Pipeline or search "
                f"that ends in one; got {type(model).__name__}."
            )
        if getattr(model, "half_life", None) is not None:
            raise ValueError("Resampling needs rows that count alike. Set half_life=None.")
        if has_several_views(model) and self._imputes_first(model):
            warn(
                "An imputer before a MultiviewCCA may build each view from the others, which makes "
                "them look related. Give it to the model instead, as MultiviewCCA(imputer=...)."
            )
        return model

    def _imputes_first(self, model: Any) -> bool:
        steps = self.fitted.get_params().values()
        return any(
            hasattr(step, "add_indicator") for step in steps if repr(step) != repr(model.imputer)
        )

    @property
    def has_several_views(self) -> bool:
        """Whether the model is a ``MultiviewCCA``."""
        return has_several_views(self.model)

    @cached_property
    def measured(self) -> tuple[dict[str, MeasuredView], Array]:
        """The views that reach such a model, and its confounds."""
        return measured_views(self.fitted, self.X, self.y)

    @cached_property
    def pairs(self) -> list[tuple[str, str]]:
        """The names of the pairs of views that the model links."""
        names = list(self.measured[0]) if self.has_several_views else ["X", "y"]
        return [(names[a], names[b]) for a, b in linked_pairs(design_of(self.model))]

    @cached_property
    def data(self) -> PairedData:
        """The views as they reach that model."""
        return read_as_fitted(self.fitted, self.X, self.y)

    @cached_property
    def labels(self) -> Array | None:
        """Each row's class as a number, if the model reads y as labels."""
        if not hasattr(self.model, "classes_"):
            return None
        if self.has_several_views:
            return self.measured[0]["y"].rows.argmax(axis=1)
        return np.concatenate([rows.argmax(axis=1) for rows in self.data.views[1].blocks()])

    @cached_property
    def group_codes(self) -> Array | None:
        """Each row's group as a number from 0."""
        if self.groups is None:
            return None
        labels = read_labels(self.groups, "groups")
        if len(labels) != len(self):
            raise ValueError(f"groups has {len(labels)} rows, but X has {len(self)}.")
        return np.unique(labels, return_inverse=True)[1]

    @cached_property
    def centred_groups(self) -> Array | None:
        """Each row's group as a number from 0, if a step centres the rows by groups."""
        if not any(
            isinstance(part, GroupCenterer) for part in self.estimator.get_params().values()
        ):
            return None
        found, X, y = [], self.X, self.y
        for stage in unwrap(self.fitted)[1]:
            if prepares_views(stage):
                found += _centred_groups(stage.x_transformer_, X)
                found += _centred_groups(stage.y_transformer_, y)
                X, y = stage.prepare(X, y)
            else:
                found, X = found + _centred_groups(stage, X), stage.transform(X)
        return joint_codes(*found) if found else None

    def permuted(self, order: Array) -> "Refitter":
        """Return the same estimator, bound to y's rows in another order."""
        y = take(self.y, order)
        return replace(self, y=y.set_axis(self.y.index) if hasattr(y, "set_axis") else y)

    def reference(self, given: Any) -> Any:
        """Return the ``given`` estimator if it was fitted on these rows, and else the fitted clone.

        Two fits differ a little, or in sign, wherever a step is random.
        """

        def fingerprint(estimator: Any) -> Array:
            loadings = np.vstack([view.loadings for view in fitted_views(estimator).values()])
            return np.append(abs(loadings), unwrap(estimator)[0].n_samples_seen_)

        same = _reproduces(partial(fingerprint, given), fingerprint(self.model), _LOADING_TOL)
        return given if same else self.fitted

    def rows(self, index: Array) -> "Refitter":
        """Return the same estimator, bound to a subset of the rows."""
        groups = None if self.groups is None else np.asarray(self.groups)[index]
        return replace(self, X=take(self.X, index), y=take(self.y, index), groups=groups)

    def reading_y_as(self, labelled: bool) -> "Refitter":
        """Fix the reading of y, whose values may look like class codes in only some resamples."""
        estimator = clone(self.estimator)
        names = [name for name in estimator.get_params() if name.endswith("target_type")]
        if len(names) == 1:
            estimator.set_params(**{names[0]: "labels" if labelled else "continuous"})
        return replace(self, estimator=estimator)

    def for_refits(self) -> "Refitter":
        """Fix the reading of y. A bare model of two views gets arrays, which are faster to read."""
        estimator = self.reading_y_as(self.labels is not None).estimator
        if self.has_several_views or not self.is_bare:
            return replace(self, estimator=estimator)
        if confounds := confounds_of(self.model):
            estimator.set_params(confounds=list(confounds))
        x, y = (_by_rows(view.data) for view in self.data.views)
        return Refitter(estimator, x, y, self.groups)

    def with_ridges_of(self, model: Any) -> "Refitter":
        """Put a fitted model's ridges in place of those that its final step would tune."""
        fixed: dict[str, Any]
        if has_several_views(model) and model.n_nonzero is None:
            names, scales = list(model.ridge_), ridge_scales(model)
            given = zip(names, by_view("ridge", model.ridge, names, "auto"), strict=True)
            ridges = {name: model.ridge_[name] if k == "auto" else k for name, k in given}
            fixed = {"ridge": ridges, "scale": dict(zip(names, scales, strict=True))}
        elif tuned := [name for name in ("k1", "k2") if getattr(model, name, None) == "auto"]:
            fixed = {name: getattr(model, f"{name}_") for name in tuned}
            x, y = ridge_scales(model)
            fixed["scale"] = x if x == y else (x, y)
        else:
            return self
        estimator = clone(self.estimator)
        parts = [estimator, *estimator.get_params().values()]
        for part in [part for part in parts if type(part) is type(model)][-1:]:
            part.set_params(**fixed)
        return replace(self, estimator=estimator)

    def has_supervised_steps(self) -> bool:
        """Tell whether the features or the ridges depend on y.

        A step counts as unsupervised only if it gives the same output when fitted without y.
        """
        if any(_has_several_candidates(search) for search in searches(self.estimator).values()):
            return True
        if self.resamples_rows:
            return True
        X = self.X
        for stage in unwrap(self.fitted)[1]:
            step = stage.x_transformer_ if prepares_views(stage) else stage
            if step is not None:
                given, X = X, step.transform(X)
                if not _reproduces(partial(_transform_without_y, step, given), X):
                    return True
        return False

    def folds(self) -> dict[str, list[tuple[Array, Array]]]:
        """Return the folds of each search, by the name of its ``cv`` parameter."""
        found = {}
        for prefix, search in searches(self.estimator).items():
            stratifies = isinstance(search, CanonicalRidgeCV) or is_classifier(search)
            found[f"{prefix}cv"] = split(search.cv if stratifies else check_cv(search.cv), self)
        return found


def split(cv: Any, refitter: Refitter) -> list[tuple[Array, Array]]:
    """Return the training and test rows of each fold, by position."""
    rows = np.arange(len(refitter))
    X, y = (rows if is_dask(view) else view for view in (refitter.X, refitter.y))
    folds = splits(
        cv, X, y if refitter.labels is None else refitter.labels, refitter.labels, refitter.groups
    )
    return [(rows[train], rows[test]) for train, test in folds]


def take(view: Any, index: Array) -> Any:
    """Return some rows of a view, in its own kind of container."""
    if view is None:
        return None
    return view[index] if is_dask(view) else _safe_indexing(view, index)


def joint_codes(*groupings: Array) -> Array:
    """Number the rows' groups, in which rows stand together if they do in every grouping."""
    codes = np.column_stack([np.unique(labels, return_inverse=True)[1] for labels in groupings])
    return np.unique(codes, axis=0, return_inverse=True)[1].ravel()


def _centred_groups(step: Any, X: Any) -> list[Array]:
    """Return the rows' groups in each ``GroupCenterer`` within a fitted transformer."""
    if isinstance(step, GroupCenterer):
        return [step._groups_of(X)]
    if isinstance(step, ColumnTransformer):
        parts = ((part, columns) for _, part, columns in step.transformers_)
        return [
            g for part, at in parts for g in _centred_groups(part, _safe_indexing(X, at, axis=1))
        ]
    if isinstance(step, FeatureUnion):
        return [groups for _, part in step.transformer_list for groups in _centred_groups(part, X)]
    if not isinstance(step, Pipeline):
        return []
    inputs = (step[:place].transform(X) if place else X for place in range(len(step)))
    return [g for part, rows in zip(step, inputs, strict=True) for g in _centred_groups(part, rows)]


def searches(estimator: Any) -> dict[str, Any]:
    """Return the outermost searches within an estimator, by the prefix of their parameters."""
    parts = {f"{name}__": part for name, part in estimator.get_params().items()} | {"": estimator}
    found = {
        prefix: part
        for prefix, part in parts.items()
        if isinstance(part, CanonicalRidgeCV) or (hasattr(part, "cv") and hasattr(part, "refit"))
    }
    return {
        prefix: part
        for prefix, part in found.items()
        if not any(prefix.startswith(outer) for outer in found if outer != prefix)
    }


def _unfrozen(copy: Any) -> Any:
    """Let the final model of a clone be fitted again. Frozen steps before it stay as they are."""
    if isinstance(copy, FrozenEstimator):
        return _unfrozen(clone(copy.estimator))
    if isinstance(copy, Pipeline):
        name, step = copy.steps[-1]
        copy.steps = [*copy.steps[:-1], (name, _unfrozen(step))]
    elif hasattr(copy, "estimator"):
        copy.estimator = _unfrozen(copy.estimator)
    return copy


def _transform_without_y(step: Any, X: Any) -> Any:
    return clone(step).fit(X, None).transform(X)


def _has_several_candidates(search: Any) -> bool:
    if not isinstance(search, CanonicalRidgeCV):
        return True
    return any(grid is None or np.size(grid) > 1 for grid in (search.k1s, search.k2s))


def _group_arguments(estimator: Any, groups: Any) -> dict[str, Any]:
    """Return the arguments of ``fit`` that take the groups to each splitter that needs them."""
    if prepares_views(estimator):
        return _group_arguments(estimator.estimator, groups)
    if isinstance(estimator, Pipeline):
        return {
            f"{name}__{key}": groups
            for name, step in estimator.steps
            for key in _group_arguments(step, groups)
        }
    cv: Any = getattr(estimator, "cv", None)
    asks = hasattr(cv, "get_metadata_routing") and cv.get_metadata_routing().consumes(
        "split", ["groups"]
    )
    return {"groups": groups} if asks or "Group" in type(cv).__name__ else {}


def _by_rows(data: Matrix) -> Matrix:
    return np.ascontiguousarray(data) if isinstance(data, np.ndarray) else data


def _reproduces(compute: Callable[[], Any], expected: Any, tolerance: float | None = None) -> bool:
    """Tell whether a computation succeeds, and returns the expected result."""
    try:
        with silence():
            a, b = (v if sparse.issparse(v) else np.asarray(v) for v in (compute(), expected))
            if sparse.issparse(b):
                return bool(abs(a - b).max() <= _VALUE_TOL * abs(b).max())
            if a.dtype.kind != "f":
                return np.array_equal(a, b)
            tolerance = tolerance or _VALUE_TOL * np.nanmax(abs(b))
            return a.shape == b.shape and np.allclose(a, b, 0, tolerance, equal_nan=True)
    except Exception:  # a step that is denied y or its column names may raise anything
        return False


class Runner:
    """Runs numbered jobs on joblib's workers, and prints its progress under ``name``."""

    def __init__(self, name: str, n_jobs: int | None, verbose: int) -> None:
        check_jobs(n_jobs)
        check_verbose(verbose)
        self._name, self._n_jobs, self._verbose = name, n_jobs, verbose

    def map(self, job: Callable[[int], _T], count: int) -> list[_T]:
        """Return the results of the jobs from 0 up to ``count``, in order."""
        shares = np.array_split(
            np.arange(count), min(_REPORTS * effective_n_jobs(self._n_jobs), count)
        )
        calls = (delayed(_run_all)(job, share.tolist(), get_config()) for share in shares)
        results: list[_T] = []
        with progress_bar(self._name, count) as bar:
            for part in in_rounds(calls, 1, n_jobs=self._n_jobs):
                results += part
                bar.update(len(part))
                if self._verbose:
                    print(f"[{self._name}] {len(results)} of {count}", flush=True)
        return results

    def draw(self, draw: Callable[[np.random.Generator], _T], count: int, seed: int) -> list[_T]:
        """Call ``draw`` many times. Each call has its own seed, whatever the number of jobs."""
        return self.map(partial(_seeded, draw, seed), count)


def _seeded(draw: Callable[[np.random.Generator], _T], seed: int, number: int) -> _T:
    return quietly(draw, np.random.default_rng([seed, number]))


def _run_all(job: Callable[[int], _T], numbers: Sequence[int], config: dict[str, Any]) -> list[_T]:
    """scikit-learn's own ``Parallel`` would also swap the warning filters, which threads share."""
    with config_context(**config):
        return list(map(job, numbers))


def quietly(function: Callable[..., _T], *arguments: Any) -> _T:
    """Call a function without its warnings. The fit to all the rows gave those that matter."""
    with silence():
        return function(*arguments)
