"""DeepCCA: two neural encoders trained to make their outputs correlate."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from .._base.attributes import fitted
from .._base.diagnostics import warn_of_clipping, with_warnings
from .._base.estimator import Learned
from .._base.linear import PairedScoresMixin
from .._base.solution import Diagnostics, require_rows
from .._base.stream import N_PASSES, OBJECTIVE_HISTORY, Passes, StreamingEstimator
from .._core.linalg import Array
from .._core.rows import NewClasses, joined
from .._inputs.arrays import PairedData
from .._inputs.params import check_count, check_flag, check_number, draw_seed
from .._inputs.reading import Schema
from ._networks import DeepStream, Networks, NetworkSettings, resolved_device
from ._training import DeepModel, extend_networks, fit_networks, measure, with_classes


class DeepCCA(
    PairedScoresMixin[DeepModel], StreamingEstimator[NetworkSettings, DeepStream, DeepModel]
):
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
        outliers are clipped, with a warning. Weights that the two share stay shared, so one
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
        The smallest increase in the mean correlation that counts as a gain.
    scale : bool, default=False
        Whether to standardise each column first.
    target_type : {"auto", "labels", "continuous"}, default="auto"
        How to read a one-column y. ``"labels"`` one-hot codes it, and makes the model a classifier.
        ``"auto"`` codes text, categories and class numbers too, but only for the features.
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
        The classes, if y was one-hot coded.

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

    objective_history_, n_iter_ = OBJECTIVE_HISTORY, N_PASSES
    x_encoder_ = fitted(lambda self: self._solution.networks.encoders[0])
    y_encoder_ = fitted(lambda self: self._solution.networks.encoders[1])
    canonical_correlations_ = fitted(lambda self: self._solution.cca.correlations)

    def __sklearn_clone__(self) -> Self:
        """Copy both encoders at once, which keeps any weights that they share."""
        copy: Self = super().__sklearn_clone__()
        copy.x_encoder, copy.y_encoder = deepcopy((self.x_encoder, self.y_encoder))
        return copy

    @property
    def _templates(self) -> tuple[Any, Any]:
        return self.x_encoder, self.y_encoder

    def _problem(self, schema: Schema) -> NetworkSettings:
        for name, encoder in zip(("x_encoder", "y_encoder"), self._templates, strict=True):
            if not isinstance(encoder, torch.nn.Module | None):
                raise TypeError(f"{name} must be a torch.nn.Module or None.")
        if np.ndim(self.layer_sizes) != 1 or not len(self.layer_sizes):
            raise ValueError(f"layer_sizes must be a non-empty tuple; got {self.layer_sizes!r}.")
        self._passes()
        check_flag("early_stopping", self.early_stopping)
        check_number("validation_fraction", self.validation_fraction, positive=True, maximum=0.9)
        check_count("n_iter_no_change", self.n_iter_no_change)
        scale = check_flag("scale", self.scale)
        return NetworkSettings(
            n_components=check_count("n_components", self.n_components, also=(None,)) or 2,
            widths=schema.widths,
            layer_sizes=tuple(check_count("Each of layer_sizes", n) for n in self.layer_sizes),
            scale=scale,
            learning_rate=check_number("learning_rate", self.learning_rate, positive=True),
            batch_size=check_count("batch_size", self.batch_size, minimum=2),
            clips=tuple(scale or encoder is None for encoder in self._templates),
            device=resolved_device(self.device),
        )

    def _partial_fit(
        self, problem: NetworkSettings, state: DeepStream | None, data: PairedData
    ) -> DeepStream:
        if state:
            if state.settings.layer_sizes != problem.layer_sizes:
                raise ValueError("layer_sizes changed in mid-stream. Set it back, or call fit.")
            problem = problem._replace(shares_weights=state.settings.shares_weights)
        stream = DeepStream.resumed(state, problem, self.random_state)
        return extend_networks(
            stream, data.densified().chunks(), problem.batch_size, self._templates
        )

    def _with_classes(self, state: DeepStream, new: NewClasses, schema: Schema) -> DeepStream:
        if self.y_encoder is not None:
            raise ValueError(
                "classes has new labels, but y_encoder has inputs for the known ones alone. Name "
                "every class in the first call to partial_fit, or leave y_encoder as None."
            )
        return state.with_classes(new, with_classes)

    def _overlap(self, earlier: Any) -> Array:
        stream = self._trainable.state
        rows = joined((stream.state.recent if stream.state else ()) + stream.pending).views[0]
        now, before = (model._model.scorers[0](rows) for model in (self, earlier))
        return (now - now.mean(axis=0)).T @ before

    def _passes(self) -> Passes:
        return Passes(self.max_iter, self.tol, self._report, "epoch {}: objective {:.4f}")

    def _fit(self, problem: NetworkSettings, data: PairedData) -> Any:
        settings = problem._replace(seed=draw_seed(self.random_state))
        fraction, patience = self.validation_fraction * self.early_stopping, self.n_iter_no_change
        train = partial(
            fit_networks, settings, data.densified(), self._templates, fraction, patience
        )
        return self._passes().run(type(self).__name__, train)

    def _current_problem(self, learned: Learned[DeepStream]) -> NetworkSettings:
        return learned.state.settings._replace(device=self.device)

    def _to_store(self, learned: Learned[DeepStream]) -> tuple[Learned[DeepStream], None]:
        """The state is enough: the waiting rows take no step when a stream is read."""
        return learned, None

    def _without_rows(self, state: Any, solution: Any) -> tuple[Any, DeepModel | None]:
        return replace(state, state=replace(state.state, recent=())), solution

    def _solve(self, problem: NetworkSettings, learned: Learned[DeepStream]) -> DeepModel:
        stream = replace(learned.state, settings=problem)
        if stream.state is None:  # not one full block yet: train on what there is
            rows, empty = joined(stream.pending), replace(stream, pending=())
            require_rows(len(rows))
            stream = extend_networks(empty, [rows], len(rows), self._templates)
        state = stream.state
        assert state is not None
        networks = Networks(problem, self._templates, state.snapshot)
        readout = state.readout or measure(networks, state.stats, state.recent + stream.pending)
        solution = DeepModel.read(networks, state.stats, readout, stream.pending)
        with_warnings(
            replace(solution.cca, diagnostics=Diagnostics())
        )  # which leaves that of its rank
        warn_of_clipping(state.stats, learned.schema)
        return solution
