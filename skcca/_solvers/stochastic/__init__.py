"""The stochastic CCA solvers, whose memory is linear in the number of columns."""
