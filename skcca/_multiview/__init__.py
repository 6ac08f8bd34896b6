"""CCA of several views, and of a few columns of each."""

from .estimator import MultiviewCCA as MultiviewCCA
