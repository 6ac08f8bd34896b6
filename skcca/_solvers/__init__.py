"""The mathematics of each estimator, on arrays and immutable state records."""
