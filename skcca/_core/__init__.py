"""Building blocks on plain arrays: linear algebra, rows, moments and state records."""
