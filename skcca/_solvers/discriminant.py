"""Linear discriminant analysis of features, from their moments with one-hot labels."""

from dataclasses import dataclass

import numpy as np

from .._core.linalg import Array, whitener

#: A class with a smaller share of the weight has not been seen, or has been forgotten.
_ABSENT_SHARE = 1e-12
#: Such a class's log probability is at least this far below the best: as low as floats go.
_ABSENT_GAP = 700.0
#: The share of the variance that lies within classes is a difference from 1. It is kept above
#: this, where rounding leaves it eight digits.
_LEAST_WITHIN = 1e-7


@dataclass(frozen=True)
class Discriminant:
    """A linear map from centred features to each class's log probability, up to a constant."""

    slopes: Array
    intercept: Array

    @classmethod
    def of(cls, covariance: Array, cross: Array, priors: Array) -> "Discriminant":
        """Fit Gaussian classes with one covariance.

        ``covariance`` is the features', and ``cross`` each class indicator's with them. Both
        are divided by the total weight. The features' mean in class ``c`` is then
        ``cross[c] / priors[c]``, and what those means leave is the covariance within classes.
        """
        present, white = priors > _ABSENT_SHARE, whitener(covariance)
        shares = priors[present]
        means = cross[present] @ white / shares[:, None]
        _, between, axes = np.linalg.svd(np.sqrt(shares)[:, None] * means, full_matrices=False)
        within = 1 - between**2
        # Running averages can give a negative variance, whose size then shows their error.
        within = np.maximum(within, max(-within.min(initial=0.0), _LEAST_WITHIN))
        means = means @ axes.T
        slopes = white @ axes.T @ (means / within).T
        intercept = np.log(shares) - (means**2 / within).sum(axis=1) / 2

        rows = np.vstack([slopes, intercept])
        every = np.repeat((rows @ shares / shares.sum())[:, None], len(priors), axis=1)
        every[-1] -= _ABSENT_GAP
        every[:, present] = rows
        return cls(every[:-1], every[-1])

    def __call__(self, features: Array) -> Array:
        """Return one column a class."""
        return features @ self.slopes + self.intercept
