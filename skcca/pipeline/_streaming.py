"""A scikit-learn Pipeline that also learns batch by batch."""

from collections.abc import Iterator, Mapping
from functools import wraps
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from scipy.linalg import polar
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.metaestimators import available_if

from .._base.attributes import as_output
from .._base.estimator import Estimator
from .._core.centered import Projection
from .._core.linalg import Array
from .._core.warn import silence
from .._inputs.containers import is_dask, read_view
from .._inputs.params import check_flag
from .._inspection import unwrap
from . import _views as views
from ._compact import compacted
from ._steps import accepted, is_absent, is_fixed
from ._updates import snapshot, transaction


class StreamingPipeline(Pipeline):
    """A :class:`~sklearn.pipeline.Pipeline` with ``partial_fit``.

    Each step must have ``partial_fit``, need no fitting (such as ``HashingVectorizer``), or
    be a :class:`~sklearn.frozen.FrozenEstimator`. Later steps learn from features that
    earlier ones are still improving, so they should be able to forget, as SGD does. Give a
    CCA step an explicit ``n_components``, which fixes its output's width from the start.

    Parameters
    ----------
    steps : list of (str, estimator)
        As in ``Pipeline``.
    transform_input : list of str, default=None
        As in ``Pipeline``; used by ``fit`` only.
    memory : str or joblib.Memory, default=None
        As in ``Pipeline``; used by ``fit`` only.
    verbose : bool, default=False
        As in ``Pipeline``; used by ``fit`` only.
    align : bool, default=True
        Whether a CCA step that is still learning hands its scores on in axes that stay put. After
        each batch they are rotated onto the last ones, so that components which flip or swap do
        not mislead later steps. The step itself is not changed: ``pipeline[0].transform`` gives
        its own scores, and ``pipeline[:1].transform`` the rotated ones.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import SGDClassifier
    >>> from sklearn.preprocessing import StandardScaler
    >>> from skcca import CanonicalRidge
    >>> from skcca.pipeline import make_streaming_pipeline
    >>> X, y = load_digits(return_X_y=True)
    >>> steps = StandardScaler(), CanonicalRidge(9), SGDClassifier(alpha=0.01, random_state=0)
    >>> pipeline = make_streaming_pipeline(*steps)
    >>> for i in range(0, 1500, 100):
    ...     pipeline = pipeline.partial_fit(X[i : i + 100], y[i : i + 100], classes=range(10))
    >>> pipeline.score(X[1500:], y[1500:]) > 0.7
    True
    """

    # A pipeline that was stored before it could align has neither of these.
    align = False
    _rotations: Mapping[str, Array] = MappingProxyType({})

    def __init__(
        self,
        steps: Any,
        *,
        transform_input: Any = None,
        memory: Any = None,
        verbose: bool = False,
        align: bool = True,
    ) -> None:
        super().__init__(steps, transform_input=transform_input, memory=memory, verbose=verbose)
        self.align = align

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        if isinstance(index, slice):
            part.align, part._rotations = self.align, dict(self._rotations)
        return part

    def set_params(self, **params: Any) -> Self:
        """Set parameters, as in ``Pipeline``.

        A step that is replaced hands on its own scores. One that only changes stays in its axes.

        Parameters
        ----------
        **params : dict
            Constructor arguments, steps by their names, or ``stepname__argument``.

        Returns
        -------
        self : StreamingPipeline
            The pipeline.
        """
        steps = self.named_steps if self._rotations else {}
        before = {
            name: (step, model_in(step)) for name, step in steps.items() if name in self._rotations
        }
        super().set_params(**params)
        kept = (name for name, (step, _) in before.items() if self.named_steps.get(name) is step)
        found = {name: rotation_after(*before[name], self._rotations[name]) for name in kept}
        if before:
            self._rotations = {name: turn for name, turn in found.items() if turn is not None}
        return self

    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None, **params: Any
    ) -> Self:
        """Update each step on one batch, and pass its output to the next.

        If a step refuses the batch, all steps are left as they were. While a step has too
        few rows to transform anything, the steps after it wait, and miss those rows.

        Parameters
        ----------
        X : array-like, sparse matrix or iterable
            Input of the first step.
        y : array-like, default=None
            The target or second view, given to every step.
        classes : array-like of shape (n_classes,), default=None
            Labels that the stream may hold. Goes to each step whose ``partial_fit`` takes it.
            skcca's estimators add any that are new, which scikit-learn's refuse.
        sample_weight : array-like of shape (n_samples,), default=None
            Goes to each step whose ``partial_fit`` takes it.
        **params : dict
            Arguments for one step, as ``stepname__argument``. They override the two above.
            Routing is the same whether scikit-learn's metadata routing is on or off.

        Returns
        -------
        self : StreamingPipeline
            The updated pipeline.
        """
        with transaction(self) as working:
            working._partial_fit(X, y, classes, sample_weight, params)
        return self

    def compact(self, *, align_to: Any = None, dtype: Any = None) -> Self:
        """Return a copy in which each step that has ``compact`` is its compact copy.

        Parameters
        ----------
        align_to : StreamingPipeline, default=None
            An earlier pipeline, or its compact copy, into whose axes the scores are rotated. No
            step that learns may follow the model. Those before it must be the same, or invertible.
        dtype : {np.float32, np.float64}, default=None
            The type of the stored weights.

        Returns
        -------
        compact : StreamingPipeline
            It serves, and cannot learn more. This pipeline is not changed.
        """
        copy: Self = compacted(snapshot(self), align_to, dtype)
        return copy

    def _partial_fit(
        self, X: Any, y: Any, classes: Any, sample_weight: Any, params: dict[str, Any]
    ) -> None:
        classes = vars(self).get("_waiting_classes") if classes is None else classes
        X, y, sample_weight = views.paired(X, y, sample_weight)
        shared = {"classes": classes, "sample_weight": sample_weight}
        arguments = self._route({k: v for k, v in shared.items() if v is not None}, params)
        steps, self._waiting_classes = list(self._active_steps()), None
        aligns = check_flag("align", self.align)
        for position, (name, step) in enumerate(steps):
            earlier = model_in(step) if aligns and name in arguments else None
            if name in arguments:
                step.partial_fit(X, y, **arguments[name])
            elif not hasattr(step, "n_features_in_"):  # its feature names need its columns
                step.fit(X, y)
            if position == len(steps) - 1:
                break
            try:
                X = step.transform(X)
            except NotFittedError:
                if name not in arguments:
                    raise
                self._waiting_classes = classes
                break
            if aligns and name in arguments:
                rotation = rotation_after(step, earlier, self._rotations.get(name))
                others = {key: old for key, old in self._rotations.items() if key != name}
                self._rotations = others if rotation is None else others | {name: rotation}
            if name in self._rotations:
                X = Rotated(step, self._rotations[name]).rotated(X)

    def _serving(self) -> Self:
        """Return a snapshot in which the steps that have a rotation apply it."""
        copy = snapshot(self)
        copy.steps = [
            (name, Rotated(step, copy._rotations[name]))
            if name in copy._rotations and not is_absent(step)
            else (name, step)
            for name, step in copy.steps
        ]
        return copy

    def _active_steps(self) -> Iterator[tuple[str, Any]]:
        return ((name, step) for name, step in self.steps if not is_absent(step))

    def _route(self, shared: dict[str, Any], params: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """Return the arguments of each step that learns, refusing one that cannot stream."""
        if len({name for name, _ in self.steps}) != len(self.steps):
            raise ValueError("The names of the steps must be unique.")
        arguments = {}
        for name, step in self._active_steps():
            if is_fixed(step):
                continue
            if not hasattr(step, "partial_fit"):
                raise TypeError(
                    f"Step {name!r} ({type(step).__name__}) cannot stream: it has no partial_fit. "
                    "Replace it, or fit it first and wrap it in sklearn.frozen.FrozenEstimator."
                )
            arguments[name] = accepted(step.partial_fit, shared)
        if "sample_weight" in shared and not any("sample_weight" in a for a in arguments.values()):
            raise ValueError("sample_weight was given, but no step's partial_fit takes it.")
        for key, value in params.items():
            name, _, argument = key.partition("__")
            if name not in arguments or not argument:
                raise ValueError(f"{key} must be stepname__argument, for one of {list(arguments)}.")
            arguments[name][argument] = value
        return arguments


def _isolated(name: str) -> Any:
    """Return one of ``Pipeline``'s methods, run on steps that no other thread is changing."""

    def inherited(pipeline: StreamingPipeline) -> Any:
        return getattr(super(StreamingPipeline, pipeline), name)

    @wraps(getattr(Pipeline, name))
    def method(self: StreamingPipeline, *args: Any, **kwargs: Any) -> Any:
        args = (*views.paired(*args[:2]), *args[2:]) if any(map(is_dask, args[:2])) else args
        if not name.startswith("fit"):
            return inherited(self._serving())(*args, **kwargs)
        with transaction(self) as working:
            working._rotations = {}
            result = inherited(working)(*args, **kwargs)
        return self if result is working else result

    return available_if(lambda pipeline: bool(inherited(pipeline)))(method)


for _name in (
    *("fit", "fit_transform", "fit_predict", "transform", "inverse_transform", "score"),
    *("predict", "predict_proba", "predict_log_proba", "decision_function", "score_samples"),
):
    setattr(StreamingPipeline, _name, _isolated(_name))


def make_streaming_pipeline(
    *steps: Any, memory: Any = None, verbose: bool = False, align: bool = True
) -> StreamingPipeline:
    """Build a :class:`StreamingPipeline`, naming each step after its class.

    Parameters
    ----------
    *steps : estimators
        In order.
    memory : str or joblib.Memory, default=None
        As in ``Pipeline``.
    verbose : bool, default=False
        As in ``Pipeline``.
    align : bool, default=True
        As in :class:`StreamingPipeline`.

    Returns
    -------
    pipeline : StreamingPipeline
        Not fitted.
    """
    return StreamingPipeline(
        make_pipeline(*steps).steps, memory=memory, verbose=verbose, align=align
    )


def model_in(step: Any) -> Estimator[Any, Any, Any] | None:
    """Return the fitted estimator of ours that a step is, or ends in, as it is now."""
    try:
        model = unwrap(step)[0]
    except NotFittedError:
        return None
    return model._snapshot() if isinstance(model, Estimator) else None


def rotation_after(step: Any, earlier: Any, rotation: Array | None) -> Array | None:
    """Return the rotation that takes a step's scores nearest to an earlier model's rotated ones."""
    if earlier is None or (model := model_in(step)) is None:
        return None
    try:
        with silence():  # the earlier model has given its warnings
            overlap = model._overlap(earlier)
    except ValueError:  # it had too few rows to give any scores, or now has wrong parameters
        return None
    if overlap is None or overlap.shape[0] != overlap.shape[1]:
        return None
    return polar(overlap @ rotation if _fits(rotation, overlap) else overlap)[0]


def _fits(rotation: Any, scores: Any) -> bool:
    """Tell whether there is a rotation for so many scores. Their number follows ``set_params``."""
    return rotation is not None and len(rotation) == np.shape(scores)[1]


class Rotated(BaseEstimator):
    """A fitted step whose scores are multiplied by a ``rotation``."""

    def __init__(self, step: Any, rotation: Array) -> None:
        self.step, self.rotation = step, rotation

    def fit(self, X: Any, y: Any = None) -> Self:
        """Do nothing. scikit-learn takes only what has this method for an estimator."""
        return self

    def transform(self, X: Any, **params: Any) -> Any:
        """Return the rotated scores, in the container that the step gives."""
        return self.rotated(self.step.transform(X, **params))

    def rotated(self, scores: Any) -> Any:
        """Rotate scores that the step has given."""
        if not _fits(self.rotation, scores):
            return scores
        return as_output(unwrap(self.step)[0], _times(scores, self.rotation), scores)

    def inverse_transform(self, X: Any, **params: Any) -> Any:
        """Undo the rotation, and then the step."""
        X = _times(X, self.rotation.T) if _fits(self.rotation, X) else X
        return self.step.inverse_transform(X, **params)

    def get_metadata_routing(self) -> Any:
        """Return the step's."""
        return self.step.get_metadata_routing()

    def __sklearn_is_fitted__(self) -> bool:
        return True


def _times(scores: Any, matrix: Array) -> Any:
    return read_view(scores, "X").map(Projection(np.zeros(len(matrix)), matrix))
