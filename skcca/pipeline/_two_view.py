"""TwoViewPipeline: an estimator with a transformer before each view."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, TransformerMixin, clone
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._base.attributes import as_output, cheap_attributes_table, fitted, lazy_dir, on_snapshot
from .._base.estimator import Estimator
from .._core.linalg import Array
from . import _views as views
from ._compact import compacted
from ._steps import (
    can_stream,
    combined_tags,
    gives_one_hot,
    invert,
    is_absent,
    leaves,
    require_inverse,
    selects_by_name,
)
from ._updates import forward_changed_parameters, snapshot, transaction, warn_if_transformers_drift

_PARTS = ("x_transformer", "y_transformer", "estimator")


def _part(pipeline: Any, name: str) -> Any:
    """Return a fitted part, or before fitting the argument."""
    return vars(pipeline).get(f"{name}_", getattr(pipeline, name))


def _has(method: str, *, inverting: tuple[str, ...] = ()) -> Callable[[Any], bool]:
    """Return a check that the estimator has a method, and that some transformers invert."""
    instead = "predict_transformed" if method == "predict" else f"estimator_.{method}"

    def check(pipeline: Any) -> bool:
        getattr(_part(pipeline, "estimator"), method)
        for name in inverting:
            require_inverse(_part(pipeline, name), name, f"{instead} gives transformed features.")
        return True

    return check


def _delegated(name: str, inputs: str, summary: str, returns: str, to: str | None = None) -> Any:
    """Return a method that transforms its views, and passes them to the estimator's method.

    ``inputs`` is its signature. The estimator's method has the same ``name``, unless ``to`` gives
    another. ``summary`` and ``returns`` go into the docstring.
    """
    target = to or name

    def x_only(self: Any, X: Any) -> Any:
        return getattr(self._fitted_estimator, target)(*self._given(X))

    def optional_y(self: Any, X: Any, y: Any = None) -> Any:
        return getattr(self._fitted_estimator, target)(*self._given(X, y))

    def either(self: Any, X: Any = None, y: Any = None) -> Any:
        return getattr(self._fitted_estimator, target)(*self.prepare(X, y))

    def both(self: Any, X: Any, y: Any) -> Any:
        return either(self, X, y)

    kind = "array-like, sparse matrix or iterable"
    first = f"X : {kind}\n    The first view."
    signatures: dict[str, tuple[Any, str]] = {
        "X": (x_only, first),
        "X, y=None": (optional_y, f"{first}\ny : {kind}, default=None\n    The second view."),
        "X=None, y=None": (either, f"X, y : {kind}, default=None\n    Either view, or both."),
        "X, y": (both, f"X, y : {kind}\n    The views."),
    }
    method, parameters = signatures[inputs]
    method.__name__, method.__qualname__ = name, f"TwoViewPipeline.{name}"
    method.__doc__ = (
        f"{summary}\n\nParameters\n----------\n{parameters}\n\nReturns\n-------\n{returns}"
    )
    return available_if(_has(target))(on_snapshot(method))


def _streams(pipeline: Any) -> bool:
    for name in _PARTS[:2]:
        if not can_stream(_part(pipeline, name)):
            raise AttributeError(
                f"{name} cannot stream: it has to be fitted, and lacks partial_fit. Replace it, "
                "or fit it first and wrap it in sklearn.frozen.FrozenEstimator."
            )
    return _has("partial_fit")(pipeline)


class TwoViewPipeline(TransformerMixin, MetaEstimatorMixin, BaseEstimator):
    """A two-view estimator whose views each pass through their own transformer.

    A stock ``Pipeline`` transforms X alone. Here y has a transformer too, and in a search
    both are fitted on the training rows only. Each method exists where the estimator has it.

    Parameters
    ----------
    estimator : estimator
        A two-view estimator, such as :class:`~skcca.CanonicalRidge`.
    x_transformer : transformer, "passthrough" or None, default=None
        Prepares X, and must keep its rows. If it is supervised, its target is the
        transformed y.
    y_transformer : transformer, "passthrough" or None, default=None
        Prepares y. A 1-D y reaches a scaler, imputer or encoder as one column, and a
        vectoriser as it is.

    Attributes
    ----------
    estimator_ : estimator
        The fitted clone. Its weights and loadings are those of the transformed features.
    x_transformer_, y_transformer_ : transformer or None
        The fitted clones. None for a view that passes through.
    canonical_correlations_, n_components_, n_samples_seen_
        The estimator's.
    classes_ : ndarray of shape (n_classes,)
        The estimator's classes, in its order, as y holds them.
    n_features_in_, feature_names_in_, y_feature_names_in_
        The views' columns before they are transformed. Text has none.

    See Also
    --------
    StreamingPipeline : Chains steps that learn batch by batch.
    sklearn.pipeline.Pipeline : Chains transformers, to serve as either transformer.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.impute import SimpleImputer
    >>> from sklearn.preprocessing import StandardScaler
    >>> from skcca import CanonicalRidge
    >>> from skcca.datasets import make_paired_views
    >>> from skcca.pipeline import TwoViewPipeline
    >>> X, y = make_paired_views(2000, 6, 4, correlations=(0.8,), random_state=0)
    >>> y[::50, 0] = np.nan
    >>> pipeline = TwoViewPipeline(
    ...     CanonicalRidge(1), x_transformer=StandardScaler(), y_transformer=SimpleImputer()
    ... ).fit(X, y)
    >>> pipeline.canonical_correlations_.round(1)
    array([0.8])
    >>> pipeline.predict(X).shape
    (2000, 4)
    """

    # Under metadata routing, the parts make the requests. score makes one too: without
    # it, scikit-learn 1.6 drops the weights from a search's scores in silence.
    __metadata_request__fit: ClassVar = {"sample_weight": UNUSED}
    __metadata_request__partial_fit: ClassVar = {"classes": UNUSED, "sample_weight": UNUSED}
    __metadata_request__inverse_transform: ClassVar = {"Z": UNUSED}

    #: The parameters with which the parts last learned.
    _parameters: dict[str, Any]

    __dir__, _get_fitted_attr_html = lazy_dir, cheap_attributes_table

    def __init__(
        self, estimator: Any, *, x_transformer: Any = None, y_transformer: Any = None
    ) -> None:
        self.estimator = estimator
        self.x_transformer = x_transformer
        self.y_transformer = y_transformer

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        """Fit clones of both transformers, and of the estimator on their output.

        Parameters
        ----------
        X, y : array-like, sparse matrix or iterable
            The views, as their transformers take them.
        sample_weight : array-like of shape (n_samples,), default=None
            Goes to the estimator, and to each transformer or ``Pipeline`` step whose ``fit``
            takes it. It enters a ``ColumnTransformer`` only by metadata routing.
        **params : dict
            Go to the estimator, such as ``groups``. With metadata routing on, these and
            ``sample_weight`` go to the parts that request them.

        Returns
        -------
        self : TwoViewPipeline
            The fitted pipeline. After an error it is as it was before the call.
        """
        with transaction(self, copy_steps=False) as working:
            working._fit(X, y, sample_weight, params)
        return self

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any
    ) -> Array:
        """Fit, and return the scores of X alone.

        Parameters
        ----------
        X, y, sample_weight, **params
            As in :meth:`fit`.

        Returns
        -------
        x_scores : ndarray of shape (n_samples, n_components)
            One column a component.
        """
        with transaction(self, copy_steps=False) as working:
            return working._scores("transform", working._fit(X, y, sample_weight, params))

    @available_if(_streams)
    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Update both transformers on one batch, and the estimator on their output.

        It exists where each transformer is stateless, is frozen or has ``partial_fit``. One
        that still learns treats batches unalike. An exact estimator without a ``half_life``
        never forgets that, and so warns. A refused batch changes nothing. The estimator gets
        any change to its parameters, and a change to a transformer's is refused.

        Parameters
        ----------
        X, y : array-like, sparse matrix or iterable
            The views, as their transformers take them.
        classes : array-like of shape (n_classes,), default=None
            Every label of the stream, as y holds them.
        sample_weight : array-like of shape (n_samples,), default=None
            Goes to the estimator, and to each transformer whose ``partial_fit`` takes it,
            whether metadata routing is on or off.

        Returns
        -------
        self : TwoViewPipeline
            The updated pipeline.
        """
        with transaction(self) as working:
            working._partial_fit(X, y, classes, sample_weight)
        return self

    @on_snapshot
    def prepare(self, X: Any = None, y: Any = None) -> tuple[Any, Any]:
        """Return the views as ``estimator_`` takes them.

        Parameters
        ----------
        X, y : array-like, sparse matrix or iterable, default=None
            Either view, or both.

        Returns
        -------
        X, y : array-like, sparse matrix or None
            The transformers' output. None for a view that was not given.
        """
        check_is_fitted(self)
        return views.map_views(views.apply, self._transformers, X, y)

    @on_snapshot
    def transform(self, X: Any, y: Any = None) -> Any:
        """Return the scores of the first view, or of both.

        Parameters
        ----------
        X : array-like, sparse matrix or iterable
            The first view.
        y : array-like, sparse matrix or iterable, default=None
            The second view.

        Returns
        -------
        x_scores or (x_scores, y_scores) : ndarray of shape (n_samples, n_components)
            A pair if ``y`` is given.
        """
        scores = self._scores("transform", *self._given(X, y))
        return scores if y is None else (scores[0], as_output(self, scores[1], y))

    @available_if(_has("transform_y"))
    @on_snapshot
    def transform_y(self, y: Any) -> Any:
        """Return the scores of the second view alone.

        Parameters
        ----------
        y : array-like, sparse matrix or iterable
            The second view.

        Returns
        -------
        y_scores : ndarray of shape (n_samples, n_components)
            One column a component.
        """
        return as_output(self, self._scores("transform_y", self.prepare(y=y)[1]), y)

    @available_if(_has("transform_views"))
    @on_snapshot
    def transform_views(self, X: Any, y: Any = None) -> dict[str, Any]:
        """Return the scores of each view of a :class:`~skcca.MultiviewCCA`.

        Parameters
        ----------
        X : array-like, sparse matrix or iterable
            The input of ``x_transformer``, in whose output the estimator finds its ``views``.
        y : array-like, sparse matrix or iterable, default=None
            If given, its scores are returned too, under "y".

        Returns
        -------
        scores : dict of ndarray of shape (n_samples, n_components)
            By the views' names.
        """
        by_view = self._scores("transform_views", *self._given(X, y))
        return {
            name: as_output(self, scores, y if name == "y" else X)
            for name, scores in by_view.items()
        }

    @available_if(_has("score"))
    @on_snapshot
    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        """Return the estimator's score on the transformed views.

        Correlations can be compared across transformers. A likelihood or an explained
        variance cannot, since it depends on the features that it is measured on.

        Parameters
        ----------
        X, y : array-like, sparse matrix or iterable
            The views.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights.
        **params : dict
            Go to the estimator's ``score``.

        Returns
        -------
        score : float
            Higher is better.
        """
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        if get_config()["enable_metadata_routing"]:
            params = process_routing(self, "score", **params)["estimator"]["score"]
        return self._fitted_estimator.score(*self.prepare(X, y), **params)

    @available_if(_has("predict", inverting=("y_transformer",)))
    @on_snapshot
    def predict(self, X: Any) -> Array:
        """Return the estimator's prediction, taken back to y's own units.

        It exists where ``y_transformer`` can be inverted. An imputer needs no inverse. A
        vectoriser, a kernel map or a feature selector has none: use
        :meth:`predict_transformed`. After a non-linear transformer, such as a logarithm, the
        result is the inverse of a mean, which is not y's mean.

        Parameters
        ----------
        X : array-like, sparse matrix or iterable
            The first view.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            In the units and shape of the y that was fitted.
        """
        estimator = self._fitted_estimator
        if isinstance(estimator, Estimator) and gives_one_hot(self.y_transformer_):
            # The largest expected indicator would hide a class that lies between two others.
            return self._invert_y(estimator._likeliest_one_hot(*self._given(X)))
        return self._invert_y(self.predict_transformed(X))

    # The methods that return the estimator's result as it is.
    predict_transformed = _delegated(
        "predict_transformed",
        "X",
        "Return the estimator's prediction of ``y_transformer``'s output.",
        "y : ndarray of shape (n_samples,) or (n_samples, n_transformed_targets)",
        to="predict",
    )
    predict_proba = _delegated(
        "predict_proba",
        "X",
        "Return the estimator's probability of each class, in the order of ``classes_``.",
        "probabilities : ndarray of shape (n_samples, n_classes)",
    )
    predict_log_proba = _delegated(
        "predict_log_proba",
        "X",
        "Return the estimator's log-probability of each class, in the order of ``classes_``.",
        "log_probabilities : ndarray of shape (n_samples, n_classes)",
    )
    decision_function = _delegated(
        "decision_function",
        "X",
        "Return the estimator's confidence in each class, in the order of ``classes_``.",
        "decisions : ndarray of shape (n_samples,) or (n_samples, n_classes)",
    )
    score_samples = _delegated(
        "score_samples",
        "X, y=None",
        "Return the log-likelihood of each transformed row: of X alone, if there is no y.",
        "log_likelihood : ndarray of shape (n_samples,)\n"
        "    A density over the transformed features, not in the views' own units.",
    )
    posterior = _delegated(
        "posterior",
        "X=None, y=None",
        "Return the posterior of the latent variable given either view or both.",
        "mean : ndarray of shape (n_samples, n_components)\n"
        "covariance : ndarray of shape (n_components, n_components)\n"
        "    The same for every row.",
    )
    encode_pairs = _delegated(
        "encode_pairs",
        "X, y",
        "Return the codes that both views give together, with one column an atom.",
        "codes : ndarray of shape (n_samples, n_components)",
    )

    @available_if(_has("inverse_transform", inverting=("x_transformer",)))
    @on_snapshot
    def inverse_transform(self, Z: Any) -> Array:
        """Map scores back to X's own units, where ``x_transformer`` can be inverted.

        Parameters
        ----------
        Z : array-like of shape (n_samples, n_components)
            Output of :meth:`transform`.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The first view that the scores stand for.
        """
        X = self._fitted_estimator.inverse_transform(Z)
        return invert(self.x_transformer_, X, "x_transformer")

    @available_if(_has("sample", inverting=("x_transformer", "y_transformer")))
    @on_snapshot
    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Array, Array]:
        """Draw paired rows in the views' own units, where both transformers can be inverted.

        Parameters
        ----------
        n_samples : int, default=1
            Number of rows.
        random_state : int, RandomState, Generator or None, default=None
            Seeds the draw.

        Returns
        -------
        X, y : ndarray
            The views.
        """
        X, y = self._fitted_estimator.sample(n_samples, random_state)
        return invert(self.x_transformer_, X, "x_transformer"), self._invert_y(y)

    @available_if(_has("get_feature_names_out"))
    @on_snapshot
    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the scores.

        Parameters
        ----------
        input_features : array-like of str, default=None
            X's column names, which are only checked.

        Returns
        -------
        names : ndarray of shape (n_components,)
            The estimator's.
        """
        reader = self._reader("x_transformer")
        if input_features is not None and hasattr(reader, "get_feature_names_out"):
            reader.get_feature_names_out(input_features)
        return self.estimator_.get_feature_names_out()

    @available_if(_has("compact"))
    @on_snapshot
    def compact(self, *, align_to: Any = None, dtype: Any = None) -> Self:
        """Return a copy with the transformers and the estimator's compact copy.

        Parameters
        ----------
        align_to : TwoViewPipeline, default=None
            An earlier pipeline, or its compact copy, into whose axes the scores are rotated. Its
            transformers must be the same, or invertible, or vectorisers or encoders.
        dtype : {np.float32, np.float64}, default=None
            The type of the estimator's stored weights.

        Returns
        -------
        compact : TwoViewPipeline
            It serves, and cannot learn more. This pipeline is not changed.
        """
        check_is_fitted(self)
        copy: Self = compacted(self, align_to, dtype)
        return copy

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routes from ``fit`` and ``score`` to the parts.

        Returns
        -------
        routing : MetadataRouter
            For scikit-learn's metadata routing.
        """
        router = MetadataRouter(owner=type(self).__name__)
        for name in _PARTS:
            if not is_absent(part := getattr(self, name)):
                callee = _fit_method(name, part)
                mapping = MethodMapping().add(caller="fit", callee=callee)
                mapping.add(caller="fit_transform", callee=callee)
                if name == "estimator":
                    mapping.add(caller="score", callee="score")
                router.add(method_mapping=mapping, **{name: part})
        return router

    canonical_correlations_ = fitted(lambda self: self._fitted_estimator.canonical_correlations_)
    n_components_ = fitted(lambda self: self._fitted_estimator.n_components_)
    n_samples_seen_ = fitted(lambda self: self._fitted_estimator.n_samples_seen_)
    n_features_in_ = fitted(lambda self: self._reader("x_transformer").n_features_in_)
    feature_names_in_ = fitted(lambda self: self._reader("x_transformer").feature_names_in_)

    @fitted
    def y_feature_names_in_(self) -> Array:
        """See the class docstring."""
        reader = self._reader("y_transformer")
        return reader.y_feature_names_in_ if reader is self.estimator_ else reader.feature_names_in_

    @fitted
    def classes_(self) -> Array:
        """See the class docstring."""
        classes = self._fitted_estimator.classes_
        require_inverse(self.y_transformer_, "y_transformer", "Read estimator_.classes_.")
        return self._invert_y(classes)

    def _fit(self, X: Any, y: Any, sample_weight: Any, params: dict[str, Any]) -> Any:
        """Fit every part, and return the transformed X."""
        X, y, sample_weight = views.paired(X, y, sample_weight)
        self._start(y)
        self._require_y(y)
        for_x, for_y, rest = self._route(views.weight_argument(sample_weight, X), params)
        X, y = views.map_views(views.learn, self._transformers, X, y, (for_x, for_y))
        self.estimator_.fit(X, y, **rest)
        return X

    def _partial_fit(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> None:
        X, y, sample_weight = views.paired(X, y, sample_weight)
        weights = views.weight_argument(sample_weight, X)
        if self.__sklearn_is_fitted__():
            action, parameters = views.next_batch, self.get_params()
            forward_changed_parameters(self.estimator_, self._parameters, parameters)
            self._parameters = parameters
            warn_if_transformers_drift(self.estimator_, self._transformers)
        else:
            action = views.first_batch
            self._start(y)
        self._require_y(y)
        X, y = views.map_views(action, self._transformers, X, y, (weights, weights))
        self.estimator_.partial_fit(X, y, **self._class_argument(classes), **weights)

    def _snapshot(self) -> Self:
        return snapshot(self)

    def _start(self, y: Any) -> None:
        """Replace the parts with unfitted clones."""
        if not hasattr(self.estimator, "fit"):
            raise TypeError(
                f"estimator must have fit, as CanonicalRidge does; got {self.estimator!r}."
            )
        self.x_transformer_ = views.clone_transformer(self.x_transformer, "x_transformer")
        self.y_transformer_ = views.clone_transformer(self.y_transformer, "y_transformer")
        self.estimator_ = clone(self.estimator)
        container = vars(self).get("_sklearn_output_config", {}).get("transform")
        if hasattr(self.x_transformer_, "set_output") and selects_by_name(self.estimator_):
            self.x_transformer_.set_output(transform=container)
        self._y_is_vector = views.needs_column(self.y_transformer_, y)
        self._parameters = self.get_params()

    def _require_y(self, y: Any) -> None:
        if y is None and self.y_transformer_ is not None:
            raise ValueError(
                "y_transformer requires y to be passed, but the target y is None. "
                "Pass the second view as y."
            )

    def _route(self, weights: dict[str, Any], params: dict[str, Any]) -> list[dict[str, Any]]:
        """Return the fit arguments of X's transformer, of y's and of the estimator."""
        if not get_config()["enable_metadata_routing"]:
            shares = [views.fit_arguments(part, weights) for part in self._transformers]
            return [*shares, weights | params]
        routed = process_routing(self, "fit", **weights, **params)
        parts = ((name, getattr(self, name)) for name in _PARTS)
        return [
            {} if is_absent(part) else routed[name][_fit_method(name, part)] for name, part in parts
        ]

    def _class_argument(self, classes: Any) -> dict[str, Any]:
        """Return any classes as a keyword argument, coded as the estimator gets them."""
        if classes is not None and self.y_transformer_ is not None:
            classes = self.prepare(y=list(classes))[1]
            if np.shape(classes)[1:] not in ((), (1,)):  # an encoder gave each its own column
                return {}
        return {} if classes is None else {"classes": classes}

    def _given(self, X: Any, y: Any = None) -> tuple[Any, ...]:
        """Return the transformed X, and y only if there is one."""
        return self.prepare(X, y)[: 1 if y is None else 2]

    def _scores(self, method: str, *prepared: Any) -> Any:
        # The pipeline makes any table itself, with the index that a transformer may have dropped.
        with config_context(transform_output="default"):
            return getattr(self.estimator_, method)(*prepared)

    def _invert_y(self, values: Array) -> Array:
        return invert(self.y_transformer_, values, "y_transformer", is_vector=self._y_is_vector)

    def _reader(self, name: str) -> Any:
        """Return the fitted step that first reads a view."""
        check_is_fitted(self)
        return [*leaves(_part(self, name)), self.estimator_][0]

    @property
    def _transformers(self) -> tuple[Any, Any]:
        return self.x_transformer_, self.y_transformer_

    @property
    def _fitted_estimator(self) -> Any:
        check_is_fitted(self)
        return self.estimator_

    def __sklearn_is_fitted__(self) -> bool:
        return "estimator_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        return combined_tags(self.x_transformer, _part(self, "estimator"))


def _fit_method(name: str, part: Any) -> str:
    return "fit_transform" if name != "estimator" and hasattr(part, "fit_transform") else "fit"


# TransformerMixin wraps these two as the class is made, which would undo a decorator.
for _name in ("transform", "fit_transform"):
    setattr(TwoViewPipeline, _name, available_if(_has("transform"))(vars(TwoViewPipeline)[_name]))
