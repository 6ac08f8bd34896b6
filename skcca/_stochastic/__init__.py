"""Stochastic CCA, whose memory is linear in the number of columns."""

from .estimator import StochasticRiemannianCCA as StochasticRiemannianCCA
