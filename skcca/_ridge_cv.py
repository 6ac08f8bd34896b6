"""CanonicalRidgeCV: canonical ridge with k1 and k2 chosen by cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.model_selection import check_cv
from sklearn.utils.parallel import Parallel, delayed

from ._base.cca import BaseCCA, check_width
from ._base.estimator import Model, fitted
from ._base.exact import checked
from ._core.linalg import Array, pad_columns
from ._core.moments import Summary, require_room
from ._core.records import stored_as
from ._inputs.pairs import PairedData
from ._inputs.parameters import check_jobs, check_number
from ._inputs.reading import Schema, read_new
from ._solvers.exact import dense, search
from ._solvers.exact.spectra import pair_of
from ._solvers.solution import NotEnoughData, require_rows, require_variation


@stored_as("ridge search")
@dataclass(frozen=True)
class Search:
    """All the rows, and the scores of every candidate: by fold, and overall."""

    summary: Summary
    n_components: int | None
    scale: bool
    candidates: Array
    fold_scores: Array
    scores: Array
    seconds: Array

    @property
    def best(self) -> int:
        """The position of the winning candidate."""
        return int(np.argmax(self.scores))


class CanonicalRidgeCV(BaseCCA[Search, dense.RidgeSolution]):
    """Canonical ridge analysis with both ridges chosen by cross-validation.

    It gives the scores of ``GridSearchCV(CanonicalRidge())`` far faster: the data is read
    once, and each fold decomposes each view once for the whole grid.

    Parameters
    ----------
    n_components : int, default=None
        Number of components, whose held-out correlations are summed. None keeps as many
        as the data allow, which lets noise components sway the choice.
    k1s, k2s : array-like of float, default=None
        Ridges to try for X and for y, from 0 to infinity. None gives eight values scaled
        to the view, from nearly CCA to nearly PLS.
    cv : int, splitter or iterable of (train, test) indices, default=5
        As in ``GridSearchCV``; an integer gives unshuffled ``KFold``. If some fold has no
        correlation of its own (fewer than three rows, or a constant view), the held-out
        scores of all folds are pooled.
    n_jobs : int, default=None
        Number of folds to run at once through joblib.
    scale : bool, default=False
        Whether to standardise the columns first, within each training fold.
    correlation_power : float, default=0.0
        Scores are multiplied by this power of their correlation, which helps retrieval.
    target_type : {"auto", "labels", "continuous"}, default="auto"
        How to read a one-column y. Labels are one-hot coded.

    Attributes
    ----------
    k1_, k2_ : float
        The chosen ridges. The model is refitted with them on all rows, and has every
        attribute of :class:`CanonicalRidge`.
    best_score_ : float
        Their cross-validated score.
    best_params_ : dict
        The same ridges, as arguments of :class:`CanonicalRidge`.
    cv_results_ : dict of ndarray
        With the keys of ``GridSearchCV``. Pooled scores have NaN for each split. Scoring
        is part of a fold's fit, so its time is reported as 0.

    Examples
    --------
    >>> from skcca import CanonicalRidgeCV
    >>> from skcca.datasets import load_split_digits
    >>> X, y = load_split_digits()
    >>> model = CanonicalRidgeCV(3, k1s=[1, 1e3, 1e6], k2s=[1, 1e3, 1e6]).fit(X, y)
    >>> model.cv_results_["mean_test_score"].shape
    (9,)
    >>> round(model.best_score_, 1)
    2.5
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        k1s: Any = None,
        k2s: Any = None,
        cv: Any = 5,
        n_jobs: int | None = None,
        scale: bool = False,
        correlation_power: float = 0.0,
        target_type: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.k1s = k1s
        self.k2s = k2s
        self.cv = cv
        self.n_jobs = n_jobs
        self.scale = scale
        self.correlation_power = correlation_power
        self.target_type = target_type

    k1_ = fitted(lambda self: self._solution.ridges[0])
    k2_ = fitted(lambda self: self._solution.ridges[1])
    singular_values_ = fitted(lambda self: self._solution.singular_values)
    best_score_ = fitted(lambda self: float(self._fitted_model.state.scores.max()))
    best_params_ = fitted(lambda self: {"k1": self.k1_, "k2": self.k2_})

    @fitted
    def cv_results_(self) -> dict[str, Any]:
        """See the class docstring."""
        found: Search = self._fitted_model.state
        ones = np.ones_like(found.scores)
        return {
            "mean_fit_time": found.seconds.mean() * ones,
            "std_fit_time": found.seconds.std() * ones,
            "mean_score_time": 0 * ones,
            "std_score_time": 0 * ones,
            "param_k1": np.ma.MaskedArray(found.candidates[:, 0].copy(), mask=False),
            "param_k2": np.ma.MaskedArray(found.candidates[:, 1].copy(), mask=False),
            "params": [{"k1": k1, "k2": k2} for k1, k2 in found.candidates.tolist()],
            **{f"split{i}_test_score": s.copy() for i, s in enumerate(found.fold_scores)},
            "mean_test_score": found.scores.copy(),
            "std_test_score": found.fold_scores.std(axis=0),
            "rank_test_score": rankdata(-found.scores, method="min").astype(np.int32),
        }

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the ridges, then fit on all the rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The first view.
        y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
            The second view, or class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, for training and for scoring.
        groups : array-like of shape (n_samples,), default=None
            Group labels, for a splitter such as ``GroupKFold``.

        Returns
        -------
        self : object
            The fitted estimator. After an error it is as it was before the call.
        """
        self._check_parameters()
        schema, data = read_new(X, y, sample_weight, self.target_type)
        check_width(self.n_components, schema)
        require_room(schema.widths, len(data), data.row_bytes)
        require_rows(len(data))
        positions = np.arange(data.n_given)
        splitter = check_cv(self.cv)
        splits = splitter.split(positions[:, None], data.views[1].data, groups)
        folds = [(positions[train], positions[test]) for train, test in splits]
        if not folds:
            raise ValueError("cv gave no folds. Pass a splitter, or a list that can be read again.")
        return self._adopt(schema, data, self._search(schema, data, folds))

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_jobs(self.n_jobs)
        for name, grid in (("k1s", self.k1s), ("k2s", self.k2s)):
            if grid is None:
                continue
            values = np.atleast_1d(np.asarray(grid, dtype=object))
            if values.ndim != 1 or len(values) == 0:
                raise ValueError(f"{name} must be a non-empty list of ridges; got {grid!r}.")
            for value in values:
                check_number(f"Each of {name}", value, finite=False)

    def _search(self, schema: Schema, data: PairedData, folds: list[tuple[Array, Array]]) -> Search:
        tests = [data.subset(test).summary() for _, test in folds]
        trains: Iterator[Summary]
        if _is_partition(folds, data.n_given):
            total = reduce(Summary.merged, tests).compacted()
            trains = search.complements(tests, Summary(schema.widths))
        else:
            total = data.summary()
            trains = (data.subset(train).summary() for train, _ in folds)
        pair = pair_of(total)
        require_variation(total.n_rows, *pair.diagonals)
        grids = [
            search.default_grid(pair, side, self.scale)
            if grid is None
            else np.atleast_1d(np.asarray(grid, dtype=float))
            for side, grid in enumerate((self.k1s, self.k2s))
        ]
        try:
            results = Parallel(n_jobs=self.n_jobs, prefer="threads")(
                delayed(search.score_fold)(train, test, grids, self.n_components, self.scale)
                for train, test in zip(trains, tests, strict=True)
                if test.n_rows
            )
        except NotEnoughData as error:
            raise ValueError(f"A training fold of cv cannot be fitted. {error}") from None
        if not results:
            raise ValueError("No test fold of cv has a row of positive sample_weight.")
        own, shifted, seconds = zip(*results, strict=True)
        if all(map(search.can_be_scored, tests)):
            fold_scores = np.array([search.total_correlation(fold) for fold in own])
            scores = fold_scores.mean(axis=0)
        else:
            width = max(fold.shape[-1] for fold in shifted)
            pooled = np.sum([pad_columns(fold, width) for fold in shifted], axis=0)
            scores = search.total_correlation(pooled)
            fold_scores = np.full((len(folds), len(scores)), np.nan)
        candidates = np.array(list(product(*grids)))
        return Search(
            total, self.n_components, self.scale, candidates, fold_scores, scores, np.array(seconds)
        )

    def _solve(self, model: Model[Search]) -> dense.RidgeSolution:
        found: Search = model.state
        pair = pair_of(found.summary)
        spectra, ridges = dense.decompose(pair, found.candidates[found.best], found.scale)
        return checked(dense.solve(pair, spectra, ridges, found.n_components), pair.tally.n_rows)


def _is_partition(folds: list[tuple[Array, Array]], n_rows: int) -> bool:
    """Tell whether each row is tested once, and trains all the other folds."""

    def covers(*parts: Array) -> bool:
        return bool((np.bincount(np.concatenate(parts), minlength=n_rows) == 1).all())

    return covers(*(test for _, test in folds)) and all(covers(*fold) for fold in folds)
