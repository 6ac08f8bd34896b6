"""What an estimator adds when its second view is class labels."""

from abc import abstractmethod
from typing import Any

import numpy as np
from scipy import special
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if

from .._core.linalg import Array
from .._inputs.arrays import NumericView
from .._models.protocol import Model
from .attributes import on_snapshot


def _may_have_labels(estimator: "ClassifierMixin") -> bool:
    if estimator._reads_labels() is False:
        raise AttributeError(
            "This method needs class labels, and y is read as continuous. If y holds classes, "
            "give it as one column, and set target_type='labels'."
        )
    return True


class ClassifierMixin:
    """Class probabilities, from linear discriminant analysis of the estimator's features."""

    @abstractmethod
    def _reads_labels(self) -> bool | None:
        """Tell whether y is read as labels, or None if that depends on a y yet to come."""

    @property
    @abstractmethod
    def _model(self) -> Model:
        """What serves."""

    @abstractmethod
    def _read_x(self, X: Any) -> NumericView:
        """Read a first view that has the fitted columns."""

    @available_if(_may_have_labels)
    @on_snapshot
    def decision_function(self, X: Any) -> Array:
        """Return the evidence for each class, if y was labels.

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

    @available_if(_may_have_labels)
    @on_snapshot
    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class, if y was labels.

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

    @available_if(_may_have_labels)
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
        decide = self._model.decision_function
        return self._read_x(X).map(lambda rows: special.log_softmax(decide(rows), axis=1))

    @on_snapshot
    def _likeliest_one_hot(self, X: Any) -> Array:
        """Predict the classes of a y that came as one-hot rows, in that form."""
        decisions = self._read_x(X).map(self._model.decision_function, np.float64)
        return 1.0 * (decisions.argmax(axis=1)[:, None] == np.arange(decisions.shape[1]))

    def _with_classifier_tags(self, tags: Tags) -> Tags:
        """Scorers only match probabilities to ``classes_`` for what is tagged a classifier."""
        if self._reads_labels() is not False:
            tags.classifier_tags = ClassifierTags()
        if self._reads_labels():
            tags.estimator_type, tags.target_tags.multi_output = "classifier", False
        elif self._reads_labels() is False:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags


def _as_odds(decisions: Array) -> Array:
    return decisions[:, 1] - decisions[:, 0] if decisions.shape[1] == 2 else decisions
