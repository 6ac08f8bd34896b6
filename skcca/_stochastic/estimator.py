"""StochasticRiemannianCCA: top-k CCA in memory linear in the number of features."""

from dataclasses import replace
from functools import partial
from typing import Any

from .._base.attributes import fitted
from .._base.diagnostics import NEAR_ONE, are_by_chance, with_warnings
from .._base.estimator import Learned
from .._base.held_out import RowCount
from .._base.linear import LinearMixin
from .._base.solution import Solution
from .._base.stream import N_PASSES, OBJECTIVE_HISTORY, Passes, StreamingEstimator
from .._core.rows import NewClasses
from .._inputs.arrays import PairedData
from .._inputs.params import (
    check_choice,
    check_count,
    check_flag,
    check_number,
    check_ridge,
    check_scales,
    draw_seed,
)
from .._inputs.reading import Schema, check_components
from .solver import StochasticSettings
from .training import SOLVERS, Stepper, StochasticStream, fit_stochastic, solve_stream

#: Carrying every component of a view this narrow costs little more than the spare ones do.
_NARROW = 32
#: The limit of ``max_iter="auto"``.
_MOST_PASSES = 100


class StochasticRiemannianCCA(
    LinearMixin, StreamingEstimator[StochasticSettings, StochasticStream, Solution]
):
    """Canonical correlation analysis learned from a stream, for any number of features.

    Above 2,048 columns a view, memory and work per row are linear in the width. Such a view is
    solved exactly within its leading principal directions, with stochastic steps outside them.
    Narrower views start exactly, and take stochastic steps once their signal is clear of noise.

    A stream measures itself on each block before it learns from it. Reading the model warns if it
    cannot be told from noise, is still improving fast or is overfitted, or if the rows are sorted.

    Parameters
    ----------
    n_components : int, default=None
        Number of components. None keeps all that labels, or a view of up to 32 columns, allow.
        Between wider views it is 2.
    k1, k2 : float or "auto", default="auto"
        Ridges added to the diagonal of the centred scatter matrix of X and of y, from 0
        (CCA) to infinity (PLS). ``"auto"`` is tuned as in :class:`CanonicalRidge`, on the part of
        the stream that is solved exactly. Without one, it is the view's total variance for text,
        and else a tenth of that.
    solver : {"preconditioned", "rsg+"}, default="preconditioned"
        ``"preconditioned"`` converges to the exact solution. ``"rsg+"`` is the algorithm
        of Meng, Chakraborty and Singh (2021), which settles near partial least squares.
    step_size : float, default=1.0
        Multiplies every stochastic step. It has no unit. Larger ones learn sooner, and are noisier.
    batch_size : int or "auto", default="auto"
        Rows per step (at least 16 for the preconditioned solver). Batches given to
        :meth:`partial_fit` are gathered into such blocks, so the result does not depend on
        how a stream is cut. ``"auto"`` is 100 for ``"rsg+"``; otherwise blocks grow with
        the stream, up to a size set by the width.
    metric_rank : int or "auto", default="auto"
        Number of a view's principal directions that the preconditioned solver keeps, which takes
        memory of that times the width. A signal of little variance may need them all. ``"auto"`` is
        all up to 2,048 columns, and above that 384. It is 32 in a stream with a ``half_life`` or
        over 16,384 columns in all, and 0 if most columns are rare, as words are.
    max_iter : int or "auto", default="auto"
        Most passes that :meth:`fit` makes; 1 asks for a single stream of the rows. The
        preconditioned solver takes one exact step in each later pass. Starting and checking those
        takes a few more. ``"auto"`` makes up to 100, but only if the first has not settled.
    tol : float, default=1e-5
        About the relative error of the objective at which :meth:`fit` stops: each pair's residual
        must be within its square root. ``"rsg+"`` stops when a pass adds less than this share.
    shuffle : bool, default=True
        Whether :meth:`fit` streams the rows in random order.
    scale : bool, "range", "auto" or a pair of those, default="auto"
        The columns' units for the ridge, as in :class:`CanonicalRidge`.
    half_life : float, default=None
        Number of rows after which a row's weight has halved. None never forgets.
    drop_outliers : bool, default=True
        Whether a stream bounds the influence of a row with a value far beyond all the others, by
        moving it towards the mean in both views. Values that recur are soon taken whole. With a
        ``max_iter`` above 1, :meth:`fit` takes every row as it is.
    correlation_power : float, default=0.0
        Scores are multiplied by this power of their correlation, which helps retrieval.
    readout : {"auto", "corrected", "training"}, default="auto"
        How :meth:`predict` and the class probabilities are fitted, as in :class:`CanonicalRidge`.
    target_type : {"auto", "labels", "continuous"}, default="auto"
        How to read a one-column y. ``"labels"`` one-hot codes it, and makes the model a classifier.
        ``"auto"`` codes text, categories and class numbers too, but only for the features.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the start and the shuffling.
    verbose : int, default=0
        If positive, :meth:`fit` prints the objective after each pass.

    Attributes
    ----------
    x_weights_, y_weights_ : ndarray of shape (n_features or n_targets, n_components)
        In the input's units: ``transform(X) == (X - x_mean_) @ x_weights_``.
    x_loadings_, y_loadings_ : ndarray of shape (n_features or n_targets, n_components)
        Correlation of each feature with each of its view's scores.
    canonical_correlations_ : ndarray of shape (n_components,)
        Correlation of each pair of scores: on the training rows after :meth:`fit`, and in
        a stream an estimate for new rows. Rows that are streamed again are not new.
    coef_ : ndarray of shape (n_targets, n_features) or (n_features,)
        With ``intercept_``, reproduces :meth:`predict` (for labels, before the argmax).
    intercept_ : ndarray of shape (n_targets,) or float
        The constant of that map.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's own correlation with y's scores, as in :class:`CanonicalRidge`.
    x_mean_, y_mean_ : ndarray
        Column means.
    objective_history_ : ndarray of shape (n_passes,)
        The objective after each pass of :meth:`fit`: the sum of what :class:`CanonicalRidge` calls
        ``singular_values_``, times a constant that keeps it finite at infinite ridges and is 1
        without any. The first is the stream's estimate; the others are exact.
    k1_, k2_ : float
        The ridges used.
    n_iter_ : int
        Passes made by :meth:`fit`; 1 for a stream.
    n_outliers_ : int
        Rows that a stream has shrunk, as their values lay far beyond all the others.
    n_components_, n_samples_seen_, n_features_in_ : int
        Numbers of components, of rows given and of columns of X.
    classes_ : ndarray
        The classes, if y was one-hot coded.
    feature_names_in_, y_feature_names_in_ : ndarray of str
        Column names, for a view that had them.

    See Also
    --------
    CanonicalRidge : Exact, and also streams, if the rows or their scatter fit in memory.
    skcca.plot.ConvergenceDisplay : Draws the progress of ``fit``.

    References
    ----------
    - Meng, Chakraborty and Singh (2021), *An online Riemannian PCA for stochastic canonical
      correlation analysis*: ``"rsg+"``.
    - Knyazev (2001), *Toward the optimal preconditioned eigensolver*: LOBPCG, on which the later
      passes of :meth:`fit` are built.

    Examples
    --------
    >>> from skcca import StochasticRiemannianCCA
    >>> from skcca.datasets import stream_paired_views
    >>> model = StochasticRiemannianCCA(2, random_state=0)
    >>> for X, y in stream_paired_views(30_000, 40, 30, correlations=(0.9, 0.6), random_state=0):
    ...     model = model.partial_fit(X, y)
    >>> model.canonical_correlations_.round(1)
    array([0.9, 0.6])
    """

    _fixed_parameters = ("n_components", "solver", "metric_rank", "scale", "half_life")

    def __init__(
        self,
        n_components: int | None = None,
        *,
        k1: float | str = "auto",
        k2: float | str = "auto",
        solver: str = "preconditioned",
        step_size: float = 1.0,
        batch_size: int | str = "auto",
        metric_rank: int | str = "auto",
        max_iter: int | str = "auto",
        tol: float = 1e-5,
        shuffle: bool = True,
        scale: Any = "auto",
        half_life: float | None = None,
        drop_outliers: bool = True,
        correlation_power: float = 0.0,
        readout: str = "auto",
        target_type: str = "auto",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.k1 = k1
        self.k2 = k2
        self.solver = solver
        self.step_size = step_size
        self.batch_size = batch_size
        self.metric_rank = metric_rank
        self.max_iter = max_iter
        self.tol = tol
        self.shuffle = shuffle
        self.scale = scale
        self.half_life = half_life
        self.drop_outliers = drop_outliers
        self.correlation_power = correlation_power
        self.readout = readout
        self.target_type = target_type
        self.random_state = random_state
        self.verbose = verbose

    objective_history_, n_iter_ = OBJECTIVE_HISTORY, N_PASSES
    n_outliers_ = fitted(lambda self: self._solution.diagnostics.n_outliers)

    def _problem(self, schema: Schema) -> StochasticSettings:
        check_flag("shuffle", self.shuffle)
        self._passes()
        batch_size = check_count("batch_size", self.batch_size, also=("auto",))
        metric_rank = check_count("metric_rank", self.metric_rank, minimum=0, also=("auto",))
        ridges = (
            check_ridge("k1", self.k1, rules=["auto"]),
            check_ridge("k2", self.k2, rules=["auto"]),
        )
        return StochasticSettings(
            n_components=check_components(self.n_components, schema) or _default_components(schema),
            ridges=ridges,
            scales=check_scales(self.scale, ridges),
            half_life=self.half_life and float(self.half_life),
            step_size=check_number("step_size", self.step_size, positive=True),
            batch_size=0 if batch_size == "auto" else batch_size,
            growing_blocks=batch_size == "auto",
            metric_rank=None if metric_rank == "auto" else metric_rank,
            solver=check_choice("solver", self.solver, list(SOLVERS)),
            drop_outliers=check_flag("drop_outliers", self.drop_outliers),
        )

    def _partial_fit(
        self, problem: StochasticSettings, state: StochasticStream | None, data: PairedData
    ) -> StochasticStream:
        if state and state.settings.growing_blocks and problem.growing_blocks:
            problem = problem._replace(batch_size=state.settings.batch_size)
        if state and self.n_components is None:
            problem = problem._replace(n_components=state.settings.n_components)
        stream = StochasticStream.resumed(state, _with_batch_size(problem, data), self.random_state)
        stepper = Stepper(stream.settings)
        if state is None:
            stepper.require_room([(view.layout.width, view.used_width()) for view in data.views])
        return stepper.extended(stream, data)

    def _with_classes(
        self, state: StochasticStream, new: NewClasses, schema: Schema
    ) -> StochasticStream:
        settings = state.settings._replace(n_components=self._problem(schema).n_components)
        return replace(state, settings=settings).with_classes(new, Stepper(settings).with_classes)

    def _passes(self) -> Passes:
        given = check_count("max_iter", self.max_iter, also=("auto",))
        return Passes(_MOST_PASSES if given == "auto" else given, self.tol, self._report)

    def _fit(self, problem: StochasticSettings, data: PairedData) -> Any:
        settings = _with_batch_size(problem, data)._replace(seed=draw_seed(self.random_state))
        # RSG+ never settles at CCA, so its first pass says nothing of the later ones.
        may_stop = self.max_iter == "auto" and settings.solver != "rsg+"
        train = partial(
            fit_stochastic, settings, data.faded(settings.half_life), self.shuffle, may_stop
        )
        return self._passes().run(type(self).__name__, train)

    def _solve(self, problem: StochasticSettings, learned: Learned[StochasticStream]) -> Solution:
        solution: Solution = learned.state.solution or solve_stream(learned.state)
        if dict(learned.fixed)["n_components"] is None:
            solution = solution.without_zeros()
        correlations, rows = {(0, 1): solution.correlations}, RowCount.of_samples(solution.samples)
        by_chance = are_by_chance(solution.views, correlations, rows, high=NEAR_ONE)
        return with_warnings(
            replace(solution, diagnostics=solution.diagnostics._replace(by_chance=by_chance))
        )


def _default_components(schema: Schema) -> int:
    most = min(schema.widths)
    return most if schema.has_labels or most <= _NARROW else 2


def _with_batch_size(settings: StochasticSettings, data: PairedData) -> StochasticSettings:
    """Choose the automatic batch size, which is 0 until then."""
    if settings.batch_size:
        return settings
    dense_width = sum(view.layout.width for view in data.views if not view.is_sparse)
    choose = SOLVERS[settings.solver].automatic_batch_size
    return settings._replace(batch_size=choose(sum(data.widths), dense_width, settings.half_life))
