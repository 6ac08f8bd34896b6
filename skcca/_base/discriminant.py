"""Linear discriminant analysis of features, from their moments with one-hot labels."""

from dataclasses import dataclass

import numpy as np

from .._core.linalg import Array, reciprocal, whitener
from .._core.records import stored

#: A class with a smaller share of the weight has not been seen, or has been forgotten.
_ABSENT_SHARE = 1e-12
#: Such a class's prior is about the least positive float.
_ABSENT_PRIOR = 1e-307
#: The share of the variance that lies within classes is a difference from 1. It is kept above
#: this, where rounding leaves it eight digits.
_LEAST_WITHIN = 1e-7


def are_shares(means: Array) -> bool:
    """Tell whether the columns of a y with these means can be the indicators of classes."""
    return bool(len(means) > 1 and means.min() > -_ABSENT_SHARE and np.isclose(means.sum(), 1.0))


def class_means(cross: Array, priors: Array) -> Array:
    """Return the centred features' mean in each class, from their covariance with one-hot y."""
    return cross * reciprocal(priors * (priors > _ABSENT_SHARE))[:, None]


def log_priors(priors: Array) -> Array:
    """Return finite logarithms of the classes' shares."""
    return np.log(np.where(priors > _ABSENT_SHARE, priors, _ABSENT_PRIOR))


@stored("discriminant")
@dataclass(frozen=True)
class Discriminant:
    """A linear map from centred features to each class's log probability, up to a constant."""

    slopes: Array
    intercept: Array

    @classmethod
    def of(cls, covariance: Array, cross: Array, priors: Array) -> "Discriminant":
        """Fit Gaussian classes with one covariance.

        ``covariance`` is the features', and ``cross`` each class indicator's with them. Both
        are divided by the total weight. What the classes' means leave of the first is the
        covariance within classes.
        """
        white = whitener(covariance)
        means = class_means(cross, priors) @ white
        spread = np.sqrt(np.maximum(priors, 0.0))[:, None] * means
        _, between, axes = np.linalg.svd(spread, full_matrices=False)
        within = 1 - between**2
        # Running averages can give a negative variance, whose size then shows their error.
        within = np.maximum(within, max(-within.min(initial=0.0), _LEAST_WITHIN))
        means = means @ axes.T
        slopes = white @ axes.T @ (means / within).T
        return cls.from_slopes(slopes, (means**2 / within).sum(axis=1), priors)

    @classmethod
    def from_slopes(cls, slopes: Array, squares: Array, priors: Array) -> "Discriminant":
        """Take each class mean's image under the inverse covariance, and its product with that.

        An absent class gets the others' average and a penalty, so it wins nowhere.
        """
        present = priors > _ABSENT_SHARE
        shares = priors * present / priors[present].sum()
        every = np.vstack([slopes, -squares / 2])
        every[:, ~present] = (every @ shares)[:, None]
        return cls(every[:-1], every[-1] + log_priors(priors))

    def tempered(self, temperature: float) -> "Discriminant":
        """Divide the log probabilities by a temperature."""
        return Discriminant(self.slopes / temperature, self.intercept / temperature)

    def __call__(self, features: Array) -> Array:
        """Return one column a class."""
        return features @ self.slopes + self.intercept
