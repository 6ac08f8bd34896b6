"""Weighing two classifiers by how they did on rows that neither had seen.

Discriminant analysis of the codes finds structure that is not linear. On a small or noisy table
the codes also fit the noise, and the training rows cannot tell which of the two has happened.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import special

from ..._core.columns import Tally
from ..._core.linalg import Array
from ..._core.records import stored_as

#: The latest rows are kept, up to this many, and within this many values a classifier.
_ROWS, _VALUES = 2048, 2**16
#: The weights to try. Small ones also temper a classifier that is too sure of itself.
_WEIGHTS = np.append(0.0, 2 ** np.arange(-10, 1.1, 0.5))
#: In units of log-likelihood, the price of using the codes, and of halving the linear weight.
_CODES_PRICE, _HALVING_PRICE = 2.0, 0.2
#: This share of the labels counts as drawn at random, so that no one row decides.
_STRAY_SHARE = 0.002


@stored_as("trials")
@dataclass(frozen=True)
class Trials:
    """Each classifier's log-likelihoods, a row and class, with the rows' labels and weights."""

    linear: Array
    coded: Array
    labels: Array
    weights: Array

    def __add__(self, new: "Trials") -> "Trials":
        size = min(_ROWS, max(_VALUES // self.linear.shape[1], 256))
        pairs = zip(vars(self).values(), vars(new).values(), strict=True)
        return Trials(*(np.concatenate(pair)[-size:] for pair in pairs))

    def best_weights(self, log_priors: Array) -> tuple[float, float]:
        """Return the weights of the linear and the coded log-likelihoods that predict best."""
        counts = self.weights / Tally.of(self.weights).typical_weight
        rows, stray = np.arange(len(counts)), _STRAY_SHARE / len(log_priors)

        def cost(weights: tuple[float, float]) -> float:
            linear, coded = weights
            chances = special.softmax(
                linear * self.linear + coded * self.coded + log_priors, axis=1
            )
            misfit = -counts @ np.log(chances[rows, self.labels] + stray)
            halvings = abs(np.log2(max(linear + coded, _WEIGHTS[1] / 2)))
            return float(misfit + _CODES_PRICE * (coded > 0) + _HALVING_PRICE * halvings)

        coarse = np.append(0.0, _WEIGHTS[1::4])
        start = min(product(coarse, coarse), key=cost)
        nearby = (
            _WEIGHTS[abs(np.arange(len(_WEIGHTS)) - np.searchsorted(_WEIGHTS, w)) <= 3]
            for w in start
        )
        return min(product(*nearby), key=cost)
