"""DeepCCA: two neural encoders trained to make their outputs correlate."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from .._base.cca import PairedScoresMixin, warn_if_degenerate
from .._base.estimator import Model, StreamingEstimator, warn_of_fences, warn_unconverged
from .._base.reads import fitted
from .._core.linalg import Array, Matrix
from .._core.rows import joined
from .._inputs.pairs import PairedData
from .._inputs.params import check_count, check_flag, check_number, check_verbose, draw_seed
from .._inputs.reading import Schema
from .._solvers.deep import DeepStream, NetworkSettings, NetworkSnapshot
from .._solvers.solution import require_rows
from ._networks import Networks
from ._readout import DeepModel, measure
from ._training import extend, fit


class DeepCCA(PairedScoresMixin[DeepStream, DeepModel], StreamingEstimator[DeepStream, DeepModel]):
    """Deep canonical correlation analysis, trained with :class:`StreamingCCALoss` and Adam.

    Features may be much wider than a batch. The scores come from an exact CCA of the
    features' projections on the tracked directions: over all training rows after
    :meth:`fit`, and over the latest 2,000 or so in a stream.

    Parameters
    ----------
    n_components : int, default=None
        Number of components. None is 2.
    x_encoder, y_encoder : torch.nn.Module, default=None
        Maps from a batch of rows to features. They are copied, with their current weights,
        and see the rows as given unless ``scale`` is set. None gives a multilayer
        perceptron, whose results do not depend on a column's units. For it, and with ``scale``,
        wild cells are clipped, with a warning. Weights that the two share stay shared, so one
        module for both gives a Siamese network.
    layer_sizes : tuple of int, default=(512, 512, 64)
        The perceptrons' layers, with ReLU between them. The last is the features' width.
    learning_rate : float, default=1e-3
        Adam's step size. :meth:`fit` halves it after each epoch that brings no gain.
    batch_size : int, default=100
        Rows per step, at least 2. Batches given to :meth:`partial_fit` are gathered into
        such blocks.
    max_iter : int, default=100
        Most epochs that :meth:`fit` makes.
    early_stopping : bool, default=True
        Whether :meth:`fit` judges epochs on held-out rows, if that gives it 10 rows a
        component. Otherwise it judges them on the training batches.
    validation_fraction : float, default=0.1
        Share of the rows to hold out.
    n_iter_no_change : int, default=3
        :meth:`fit` stops after this many epochs in a row without a gain, and keeps the best.
    tol : float, default=1e-3
        The smallest rise in the mean correlation that counts as a gain.
    scale : bool, default=False
        Whether to standardise each column first.
    target_type : {"auto", "labels", "continuous"}, default="auto"
        How to read a one-column y. Labels are one-hot coded.
    device : str or torch.device, default="cpu"
        Where the networks run. ``"auto"`` takes CUDA if there is one. The stored model
        holds arrays, so ``device`` can be changed after fitting or loading.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the default encoders, dropout, the held-out rows and the shuffling.
    verbose : int, default=0
        If positive, :meth:`fit` prints the objective after each epoch.

    Attributes
    ----------
    x_encoder_, y_encoder_ : torch.nn.Module
        The trained encoders.
    canonical_correlations_ : ndarray of shape (n_components,)
        Correlation of each pair of training scores.
    objective_history_ : ndarray of shape (n_epochs,)
        The summed correlation by which :meth:`fit` judged each epoch.
    n_iter_ : int
        Epochs made by :meth:`fit`; 1 for a stream.
    x_mean_, y_mean_ : ndarray
        Column means.
    n_components_, n_samples_seen_, n_features_in_ : int
        Numbers of components, of rows given and of columns of X.
    classes_ : ndarray
        The classes, if y was read as labels.

    See Also
    --------
    StreamingCCALoss : The objective, for a training loop of your own.
    skcca.pipeline.TwoViewPipeline : With ``Nystroem``, kernel CCA that needs no PyTorch.

    References
    ----------
    - Andrew, Arora, Bilmes and Livescu (2013), *Deep canonical correlation analysis*.
    - Meng, Chakraborty and Singh (2021), *An online Riemannian PCA for stochastic canonical
      correlation analysis*: training it with directions that are tracked over the stream.

    Examples
    --------
    >>> import numpy as np
    >>> from skcca.nn import DeepCCA
    >>> X = np.random.default_rng(0).standard_normal((2000, 2))
    >>> model = DeepCCA(1, layer_sizes=(32, 32, 4), random_state=0).fit(X[:1500], X[:1500] ** 2)
    >>> model.score(X[1500:], X[1500:] ** 2) > 0.95
    True
    """

    _fixed_parameters = ("n_components", "scale")

    def __init__(
        self,
        n_components: int | None = None,
        *,
        x_encoder: Any = None,
        y_encoder: Any = None,
        layer_sizes: tuple[int, ...] = (512, 512, 64),
        learning_rate: float = 1e-3,
        batch_size: int = 100,
        max_iter: int = 100,
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 3,
        tol: float = 1e-3,
        scale: bool = False,
        target_type: str = "auto",
        device: Any = "cpu",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.x_encoder = x_encoder
        self.y_encoder = y_encoder
        self.layer_sizes = layer_sizes
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.scale = scale
        self.target_type = target_type
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    x_encoder_ = fitted(lambda self: self._solution.networks.encoders[0])
    y_encoder_ = fitted(lambda self: self._solution.networks.encoders[1])
    canonical_correlations_ = fitted(lambda self: self._solution.cca.correlations)
    objective_history_ = fitted(lambda self: np.array(self._full_model.state.history))
    n_iter_ = fitted(lambda self: max(len(self._full_model.state.history), 1))

    def __sklearn_clone__(self) -> Self:
        """Copy both encoders at once, which keeps any weights that they share."""
        copy: Self = super().__sklearn_clone__()
        copy.x_encoder, copy.y_encoder = deepcopy((self.x_encoder, self.y_encoder))
        return copy

    def _scorer(self, side: int) -> Callable[[Matrix], Array]:
        return partial(self._solution.scores, side)

    def _predictor(self) -> Callable[[Matrix], Array]:
        solution = self._solution
        return lambda rows: solution.expected(1, solution.scores(0, rows))

    def _decider(self) -> Callable[[Matrix], Array]:
        solution = self._solution
        return lambda rows: solution.discriminant(solution.scores(0, rows))

    def _reconstruct(self, solution: DeepModel, scores: Array) -> Array:
        return solution.expected(0, scores)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        for name in ("x_encoder", "y_encoder"):
            if not isinstance(getattr(self, name), torch.nn.Module | None):
                raise TypeError(f"{name} must be a torch.nn.Module or None.")
        if np.ndim(self.layer_sizes) != 1 or not len(self.layer_sizes):
            raise ValueError(f"layer_sizes must be a non-empty tuple; got {self.layer_sizes!r}.")
        for size in self.layer_sizes:
            check_count("Each of layer_sizes", size)
        check_number("learning_rate", self.learning_rate, positive=True)
        check_count("batch_size", self.batch_size, minimum=2)
        check_count("max_iter", self.max_iter)
        check_flag("early_stopping", self.early_stopping)
        check_number("validation_fraction", self.validation_fraction, positive=True, maximum=0.9)
        check_count("n_iter_no_change", self.n_iter_no_change)
        check_number("tol", self.tol)
        check_verbose(self.verbose)
        self._device()

    def _device(self) -> torch.device:
        if self.device in ("auto", None):
            return torch.device("cuda" if torch.cuda.is_available() else "cpu")
        try:
            return torch.empty(0, device=self.device).device
        except (AssertionError, RuntimeError, TypeError) as error:
            raise ValueError(f"device={self.device!r} is not available: {error}") from error

    def _networks(self, settings: NetworkSettings, snapshot: NetworkSnapshot | None) -> Networks:
        return Networks(settings, (self.x_encoder, self.y_encoder), self._device(), snapshot)

    def _settings(self, schema: Schema, old: NetworkSettings | None) -> NetworkSettings:
        sizes = tuple(map(int, self.layer_sizes))
        if old and old.layer_sizes != sizes:
            raise ValueError("layer_sizes changed in mid-stream. Set it back, or call fit.")
        is_gauged = tuple(
            bool(self.scale) or own is None for own in (self.x_encoder, self.y_encoder)
        )
        return NetworkSettings(
            n_components=int(self.n_components or 2),
            widths=(schema.x.width, schema.y.width),
            layer_sizes=sizes,
            scale=bool(self.scale),
            learning_rate=float(self.learning_rate),
            batch_size=int(self.batch_size),
            seed=old.seed if old else draw_seed(self.random_state),
            is_gauged=old.is_gauged if old else is_gauged,
            follow_version_1=old is not None and old.follow_version_1,
        )

    def _update_state(
        self, state: DeepStream | None, schema: Schema, data: PairedData
    ) -> DeepStream:
        settings = self._settings(schema, state.settings if state else None)
        stream = replace(state, settings=settings) if state else DeepStream(settings)
        return extend(stream, data.densified().chunks(), settings.batch_size, self._networks)

    def _fit_state(self, schema: Schema, data: PairedData) -> DeepStream:
        stream, converged = fit(
            self._settings(schema, None),
            data.densified(),
            self._networks,
            validation_fraction=self.validation_fraction if self.early_stopping else 0.0,
            max_iter=self.max_iter,
            n_iter_no_change=self.n_iter_no_change,
            tol=self.tol,
            report=self._report,
        )
        if not converged:
            warn_unconverged(self.max_iter)
        return stream

    def _report(self, n_epochs: int, objective: float) -> None:
        if self.verbose:
            print(f"[{type(self).__name__}] epoch {n_epochs}: objective {objective:.4f}")

    def _solve_key(self) -> Any:
        return str(self.device)

    def _solve(self, model: Model[DeepStream]) -> DeepModel:
        stream: DeepStream = model.state
        if stream.snapshot is None:  # not one full block yet: train on what there is
            rows = joined(stream.pending)
            require_rows(len(rows))
            stream = extend(replace(stream, pending=()), [rows], len(rows), self._networks)
        assert stream.inputs is not None
        networks = self._networks(stream.settings, stream.snapshot)
        readout = stream.readout or measure(networks, stream.inputs, stream.recent + stream.pending)
        solution = DeepModel.read(networks, stream.inputs, readout, stream.pending)
        warn_if_degenerate(solution.cca, forced=False)
        warn_of_fences(stream.inputs.fences, model.schema)
        return solution
