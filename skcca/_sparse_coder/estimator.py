"""SparseCovarianceCoder: sparse features of X that keep what y needs."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._base.attributes import fitted, on_snapshot
from .._base.diagnostics import warn_of_clipping
from .._base.estimator import NOT_A_CLASSIFIER, Learned
from .._base.stream import N_PASSES, OBJECTIVE_HISTORY, Passes, StreamingEstimator
from .._core.linalg import Array, reciprocal
from .._core.rows import NewClasses
from .._core.warn import warn
from .._inputs.arrays import PairedData
from .._inputs.params import (
    check_choice,
    check_count,
    check_flag,
    check_number,
    check_ridge,
    draw_seed,
)
from .._inputs.reading import Schema
from .atoms import default_count
from .lasso import Lasso
from .noise import NOISES, as_array, require_coder_room
from .readout import CoderModel, CodingSolution
from .state import CodingSettings
from .step import SOLVERS
from .training import (
    CodingStream,
    as_classifier,
    extend_coder,
    fit_coder,
    solve_coder,
    with_classes,
)


class SparseCovarianceCoder(StreamingEstimator[CodingSettings, CodingStream, CodingSolution]):
    """Sparse covariance coding (Courville, Erhan, Vincent and Bengio).

    It learns atoms that span both an input and its label or other side information, with
    one sparse code for the two. :meth:`transform` then codes the input alone, and the
    features keep what the label needs even where that is a small part of the variance.

    With ``k1`` and ``k2`` at ``"auto"``, results do not depend on any column's units. A column
    with outliers, such as a sentinel for a missing value, is clipped, with a warning.

    :meth:`predict` joins a readout of the codes with a linear one of X, as far as each does well on
    rows that it has not seen. The model keeps a sample of about 1,000 rows, or 32 a class, so a
    stream may be sorted.

    Parameters
    ----------
    n_components : int, default=None
        Number of atoms, which may exceed the number of features. None is 32, or twice the
        views' total width if that is less. Labels raise it to three a class, but beyond 600
        only to one a class.
    alpha : float, default=1.0
        L1 penalty on codes from both views, as a threshold in noise standard deviations.
    transform_alpha : float, default=0.5
        The same for codes from X alone.
    k1, k2 : float or "auto", default="auto"
        Added to the diagonal of each view's residual scatter, so the noise variance is at
        least ``k / n_samples``. A smaller value gives that view more weight. ``"auto"`` keeps
        that floor at a share of each column's own size: 0.05 for y, and for X the
        largest, up to 1, that keeps X's correlation with y in the first rows. Against a numeric y,
        few rows for the columns raise it further.
    positive_code : bool, default=True
        Whether codes are non-negative.
    label_contrast : bool, default=True
        With labels and the online solver, whether atoms also move away from the classes that
        X alone confuses with their own. That is an addition to the paper; False leaves it out.
    noise : {"auto", "full", "low_rank", "diagonal"}, default="auto"
        Form of the noise covariances. Full noise can discount correlated clutter. So can
        ``"low_rank"``, a diagonal plus rank 256 at most, at a cost linear in the width. ``"auto"``
        is full for a view in which up to 1,500 columns vary. For a wider one it is low-rank, or
        diagonal if its columns are mostly constant, as counts of words are.
    solver : {"online", "gradient"}, default="online"
        ``"online"`` solves for the atoms from running averages. ``"gradient"`` is the
        paper's: conjugate-gradient codes, then gradient steps on the log posterior.
    step_size : float, default=1.0
        How fast the model follows new rows. It has no unit.
    batch_size : int, default=512
        Rows per step. Batches given to :meth:`partial_fit` are gathered into such blocks.
    max_iter : int, default=300
        Most passes that :meth:`fit` makes.
    tol : float, default=3e-3
        :meth:`fit` stops when the atoms have settled: when, over 36 steps (but from one to six
        passes), 1 minus the cosine between an atom and its former self is below this on average.
    transform_tol : float, default=1e-5
        Coding stops when a row's optimality residual is below this share of its largest
        correlation with an atom.
    scale : bool, default=False
        Whether ``k1`` and ``k2`` apply to standardised columns. ``"auto"`` does not need it,
        and on text it gives rare words too much weight.
    target_type : {"auto", "labels", "continuous"}, default="auto"
        How to read a one-column y. ``"labels"`` one-hot codes it, and makes the model a classifier.
        ``"auto"`` codes text, categories and class numbers too, but only for the features.
    n_jobs : int, default=None
        Threads for coding in :meth:`transform` and :meth:`encode_pairs`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the first atoms, the sample of rows and the order in which :meth:`fit` reads them.
    verbose : int, default=0
        If positive, :meth:`fit` prints the objective after each pass.

    Attributes
    ----------
    x_components_, y_components_ : ndarray of shape (n_components, n_features or n_targets)
        The atoms, in the input's units. Each has length 1 in the metric of the noise.
    x_noise_covariance_, y_noise_covariance_ : ndarray
        A square matrix, or the vector of variances where the noise is diagonal. For low-rank
        noise, the matrix is formed whenever it is read.
    feature_importances_ : ndarray of shape (n_features,)
        Variable importance in projection (VIP), with the atoms' filters as the weights. The mean
        square is 1.
    readout_weights_ : dict
        How much the ``"linear"`` readout of X and that of the ``"codes"`` count in :meth:`predict`.
    objective_history_ : ndarray of shape (n_passes,)
        After each pass of :meth:`fit`, the negative log posterior of the atoms and noise
        given the codes of a fixed sample, per row. It is not comparable across ``alpha``,
        ``k1`` or ``k2``.
    n_iter_ : int
        Passes made by :meth:`fit`; 1 for a stream.
    x_mean_, y_mean_ : ndarray
        Column means, after any clipping.
    n_components_, n_samples_seen_, n_features_in_ : int
        Numbers of atoms, of rows given and of columns of X.
    classes_ : ndarray
        The classes, if y was one-hot coded.
    feature_names_in_, y_feature_names_in_ : ndarray of str
        Column names, for a view that had them.

    See Also
    --------
    CanonicalRidge : Linear features, at most one fewer than the classes.
    skcca.plot.AtomsDisplay : Draws the atoms.
    sklearn.decomposition.DictionaryLearning : Sparse codes that ignore y.

    References
    ----------
    - Courville, Erhan, Vincent and Bengio, *Sparse covariance coding*.
    - Chen, Wiesel, Eldar and Hero (2010), *Shrinkage algorithms for MMSE covariance estimation*:
      the OAS formula, for the linear classifier in :meth:`predict`.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skcca import SparseCovarianceCoder
    >>> X, y = load_digits(return_X_y=True)
    >>> coder = SparseCovarianceCoder(30, target_type="labels", random_state=0)
    >>> coder = coder.fit(X[:1200], y[:1200])
    >>> codes = coder.transform(X[1200:])
    >>> codes.shape, bool((codes == 0).mean() > 0.5)
    ((597, 30), True)
    >>> bool((coder.predict(X[1200:]) == y[1200:]).mean() > 0.88)
    True
    """

    _fixed_parameters = ("n_components", "positive_code", "noise", "solver", "scale")
    _aligns_to = "SparseCovarianceCoder"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float = 1.0,
        transform_alpha: float = 0.5,
        k1: float | str = "auto",
        k2: float | str = "auto",
        positive_code: bool = True,
        label_contrast: bool = True,
        noise: str = "auto",
        solver: str = "online",
        step_size: float = 1.0,
        batch_size: int = 512,
        max_iter: int = 300,
        tol: float = 3e-3,
        transform_tol: float = 1e-5,
        scale: bool = False,
        target_type: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.transform_alpha = transform_alpha
        self.k1 = k1
        self.k2 = k2
        self.positive_code = positive_code
        self.label_contrast = label_contrast
        self.noise = noise
        self.solver = solver
        self.step_size = step_size
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.tol = tol
        self.transform_tol = transform_tol
        self.scale = scale
        self.target_type = target_type
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    objective_history_, n_iter_ = OBJECTIVE_HISTORY, N_PASSES
    x_components_ = fitted(lambda self: self._solution.dictionary.atoms[0].T)
    y_components_ = fitted(lambda self: self._solution.dictionary.atoms[1].T)
    x_noise_covariance_ = fitted(lambda self: as_array(self._solution.dictionary.noises[0]))
    y_noise_covariance_ = fitted(lambda self: as_array(self._solution.dictionary.noises[1]))
    readout_weights_ = fitted(lambda self: self._readout_weights())
    feature_importances_ = fitted(lambda self: self._solution.importances())

    @on_snapshot
    def transform(self, X: Any) -> Array:
        """Return sparse codes from the first view alone.

        A code minimises ``0.5 * |x - x_mean_ - z @ x_components_|**2`` plus
        ``transform_alpha * sum(|z[j]| * |x_components_[j]|)``, with both lengths in the
        metric of the inverse of ``x_noise_covariance_``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The first view.

        Returns
        -------
        codes : ndarray of shape (n_samples, n_components)
            With exact zeros. float32 input gives float32 codes.
        """
        model, alpha = self._model, check_number("transform_alpha", self.transform_alpha)
        return self._read_x(X).map(partial(model.transform, alpha=alpha))

    @on_snapshot
    def encode_pairs(self, X: Any, y: Any) -> Array:
        """Return the sparse codes that training uses, from both views and with ``alpha``.

        They contain y, so they are no features for predicting it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The first view.
        y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
            The second view, or class labels.

        Returns
        -------
        codes : ndarray of shape (n_samples, n_components)
            With exact zeros.
        """
        solution, model, data = self._solution, self._model, self._read_pair(X, y)
        alpha = check_number("alpha", self.alpha)
        problem = Lasso(solution.dictionary.gram(), alpha, model.encoder.positive)
        targets = map(solution.paired_targets, data.chunks())
        codes = [problem.solve_in_threads(part, model.tol, model.n_jobs) for part in targets]
        return np.concatenate(codes, dtype=data.views[0].dtype)

    @on_snapshot
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of y's variance that codes from X alone predict.

        It is 1 minus the mean squared error of a linear regression on the codes, over y's
        training variance. Labels count as their one-hot matrix, and columns are standardised if
        ``scale`` is set.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The first view. One row is enough.
        y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
            The second view, or class labels. Rows of a class that training lacked are left
            out, with a warning.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights.

        Returns
        -------
        score : float
            At most 1, and comparable across all parameters.
        """
        variance, predict = self._model.regression.variance, self._model.predict_by_codes
        data, scale = self._read_scored(X, y, sample_weight), dict(self._fitted.fixed)["scale"]
        units = reciprocal(variance) if scale else np.ones_like(variance)
        error = weight = 0.0
        for rows in replace(data, views=(data.views[0], data.views[1].densified())).chunks():
            error += rows.weights @ (predict(rows.views[0]) - rows.views[1]) ** 2 @ units
            weight += rows.weights.sum()
        return float(1 - error / weight / (variance @ units))

    @property
    def _model(self) -> CoderModel:
        model: CoderModel = super()._model
        tol = check_number("transform_tol", self.transform_tol, positive=True)
        if (tol, self.n_jobs) == (model.tol, model.n_jobs):
            return model
        return replace(model, tol=tol, n_jobs=self.n_jobs)

    def _readout_weights(self) -> dict[str, float]:
        if (weights := self._solution.weights) is None:
            raise AttributeError(NOT_A_CLASSIFIER)
        return dict(zip(("linear", "codes"), weights.get(), strict=True))

    def _problem(self, schema: Schema) -> CodingSettings:
        check_number("transform_tol", self.transform_tol, positive=True)
        self._passes()
        settings = CodingSettings(
            solver=check_choice("solver", self.solver, list(SOLVERS)),
            n_atoms=check_count("n_components", self.n_components, also=(None,)),
            alpha=check_number("alpha", self.alpha),
            transform_alpha=check_number("transform_alpha", self.transform_alpha),
            ridges=(
                check_ridge("k1", self.k1, finite=True, rules=["auto"]),
                check_ridge("k2", self.k2, finite=True, rules=["auto"]),
            ),
            positive=check_flag("positive_code", self.positive_code),
            noise=(check_choice("noise", self.noise, NOISES),) * 2,
            scale=check_flag("scale", self.scale),
            step_size=check_number("step_size", self.step_size, positive=True),
            batch_size=check_count("batch_size", self.batch_size),
            label_contrast=check_flag("label_contrast", self.label_contrast),
            predicts=schema.y.predicts if schema.has_labels or schema.y.width == 1 else "either",
        )
        n_atoms = settings.n_atoms or default_count(schema.widths, schema.has_labels)
        require_coder_room(
            schema.widths, settings.noise, n_atoms, schema.y.width * schema.has_labels
        )
        return settings

    def _partial_fit(
        self, problem: CodingSettings, state: CodingStream | None, data: PairedData
    ) -> CodingStream:
        if state and state.state and problem.predicts == "classes" != state.settings.predicts:
            state = replace(state, state=as_classifier(state.state))
        stream = CodingStream.resumed(state, problem, self.random_state)
        return extend_coder(stream, data.chunks(), data.widths)

    def _with_classes(self, state: CodingStream, new: NewClasses, schema: Schema) -> CodingStream:
        self._problem(schema)  # which refuses more classes than there is room for
        return state.with_classes(new, with_classes)

    def _passes(self) -> Passes:
        return Passes(self.max_iter, self.tol, self._report, "pass {}: objective {:.4f}")

    def _fit(self, problem: CodingSettings, data: PairedData) -> Any:
        settings = problem._replace(seed=draw_seed(self.random_state))
        return self._passes().run(type(self).__name__, partial(fit_coder, settings, data))

    def _without_rows(self, state: Any, solution: Any) -> tuple[Any, CodingSolution | None]:
        return replace(state, state=replace(state.state, replay=None)), solution

    def _solve(self, problem: CodingSettings, learned: Learned[CodingStream]) -> CodingSolution:
        solution: CodingSolution = learned.state.solution or solve_coder(learned.state)
        sizes = {"alpha": solution.usage, "transform_alpha": solution.moments.square[:-1]}
        for name, size in sizes.items():
            if size is not None and not size.any():
                warn(f"Every code is zero at {name}={getattr(problem, name)}. Lower {name}.")
        warn_of_clipping(solution.stats, learned.schema)
        return solution
