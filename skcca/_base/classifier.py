"""What an estimator adds when its second view is class labels."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special
from sklearn.utils import ClassifierTags, RegressorTags, Tags

from .._core.linalg import Array
from .._inputs.arrays import NumericView
from .._inputs.reading import Schema
from .._models.protocol import Model
from .attributes import on_snapshot

NOT_A_CLASSIFIER = (
    'This model was not told to classify. Set target_type="labels", and fit it on one column of '
    "classes."
)


class _ForClassifiers:
    """A method that only a classifier has. ``available_if`` would hide the error's remedy."""

    def __init__(self, method: Callable[..., Array]) -> None:
        self._method = method

    def __get__(self, estimator: "ClassifierMixin | None", owner: type) -> Callable[..., Array]:
        if estimator is not None and not estimator._classifies():
            raise AttributeError(f"There is no {self._method.__name__}. {NOT_A_CLASSIFIER}")
        method: Callable[..., Array] = self._method.__get__(estimator, owner)
        return method


class ClassifierMixin:
    """Class probabilities, from linear discriminant analysis of the estimator's features."""

    target_type: str

    @abstractmethod
    def __sklearn_is_fitted__(self) -> bool: ...

    @property
    @abstractmethod
    def _schema(self) -> Schema:
        """How the inputs are read."""

    @property
    @abstractmethod
    def _model(self) -> Model:
        """What serves."""

    @abstractmethod
    def _read_x(self, X: Any) -> NumericView:
        """Read a first view that has the fitted columns."""

    @_ForClassifiers
    @on_snapshot
    def decision_function(self, X: Any) -> Array:
        """Return the evidence for each class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The first view.

        Returns
        -------
        decisions : ndarray of shape (n_samples, n_classes) or (n_samples,)
            Log probabilities, up to a constant a row. For two classes, the log odds of
            ``classes_[1]``.
        """
        decide = self._model.decision_function
        return self._read_x(X).map(lambda rows: _as_odds(decide(rows)))

    @_ForClassifiers
    @on_snapshot
    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class.

        They come from linear discriminant analysis of the model's features. ``fit`` calibrates a
        linear model's by a temperature. A stream that no longer holds its rows cannot, and is too
        sure of itself where the features are far from Gaussian, as on text.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The first view.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        decide = self._model.decision_function
        return self._read_x(X).map(lambda rows: special.softmax(decide(rows), axis=1))

    @_ForClassifiers
    @on_snapshot
    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of :meth:`predict_proba`, which stays finite where that is 0.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The first view.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        decide, view = self._model.decision_function, self._read_x(X)
        dtype = view.dtype  # in which a probability that rounds to 1 gets the logarithm 0
        return view.map(lambda rows: special.log_softmax(decide(rows).astype(dtype), axis=1))

    @on_snapshot
    def _likeliest_one_hot(self, X: Any) -> Array:
        """Predict the classes of a y that came as one-hot rows, in that form."""
        decisions = self._read_x(X).map(self._model.decision_function, np.float64)
        return 1.0 * (decisions.argmax(axis=1)[:, None] == np.arange(decisions.shape[1]))

    def _classifies(self) -> bool:
        """Tell whether ``target_type`` or ``classes=`` has made this a classifier."""
        if self.__sklearn_is_fitted__():
            return self._schema.y.classifies
        return str(self.target_type) == "labels"

    def _with_role(self, tags: Tags) -> Tags:
        """The role never depends on y's values, as scikit-learn asks before it chooses folds."""
        if self._classifies():
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
            tags.target_tags.multi_output = False
        elif str(self.target_type) == "continuous":
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags


def _as_odds(decisions: Array) -> Array:
    return decisions[:, 1] - decisions[:, 0] if decisions.shape[1] == 2 else decisions
