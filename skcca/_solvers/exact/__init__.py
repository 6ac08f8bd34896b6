"""The exact solvers, which see the data only as a scatter."""
