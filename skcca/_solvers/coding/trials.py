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

#: The latest rows are kept: between these many, and if possible within this many values.
_FEWEST_ROWS, _ROWS, _VALUES = 256, 2048, 2**17
#: The weights to try. Small ones also temper a classifier that is too sure of itself.
_WEIGHTS = np.append(0.0, 2 ** np.arange(-10, 1.1, 0.5))
#: In units of log-likelihood, the price of using the codes, and of halving the total weight.
_CODES_PRICE, _HALVING_PRICE = 2.0, 0.2
#: This share of the labels counts as drawn at random, so that no one row decides.
_STRAY_SHARE = 0.002


@stored_as("trials")
@dataclass(frozen=True)
class Trials:
    """Each classifier's log-likelihoods, a row and class, with the rows' labels and weights.

    The number of rows is fixed. Those not yet filled come first, and have weight 0.
    """

    linear: Array
    coded: Array
    labels: Array
    weights: Array

    @classmethod
    def none(cls, n_classes: int) -> "Trials":
        """Make room for trials."""
        size = min(_ROWS, max(_VALUES // n_classes, _FEWEST_ROWS))
        linear, coded = np.zeros((2, size, n_classes))
        return cls(linear, coded, np.zeros(size, int), np.zeros(size))

    def __add__(self, new: "Trials") -> "Trials":
        pairs = zip(vars(self).values(), vars(new).values(), strict=True)
        return Trials(*(np.concatenate(pair)[-len(self.weights) :] for pair in pairs))

    @property
    def are_enough(self) -> bool:
        """Whether half the room is filled."""
        return bool(2 * np.count_nonzero(self.weights) >= len(self.weights))

    def best_weights(self, log_priors: Array) -> tuple[float, float]:
        """Return the weights of the linear and the coded log-likelihoods that predict best."""
        if not (filled := self.weights > 0).any():
            return 1.0, 0.0
        evidence, labels = np.array([self.linear[filled], self.coded[filled]]), self.labels[filled]
        counts = self.weights[filled] / Tally.of(self.weights).typical_weight
        rows, stray = np.arange(len(counts)), _STRAY_SHARE / len(log_priors)

        def cost(weights: tuple[float, float]) -> float:
            linear, coded = weights
            chances = special.softmax(np.tensordot(weights, evidence, 1) + log_priors, axis=1)
            misfit = -counts @ np.log(chances[rows, labels] + stray)
            halvings = abs(np.log2(max(linear + coded, _WEIGHTS[1] / 2)))
            return float(misfit + _CODES_PRICE * (coded > 0) + _HALVING_PRICE * halvings)

        coarse = np.append(0.0, _WEIGHTS[1::4])
        start = min(product(coarse, coarse), key=cost)
        nearby = (
            _WEIGHTS[abs(np.arange(len(_WEIGHTS)) - np.searchsorted(_WEIGHTS, w)) <= 3]
            for w in start
        )
        linear, coded = min(product(*nearby), key=cost)
        return float(linear), float(coded)
