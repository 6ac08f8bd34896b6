"""Building blocks on plain arrays: linear algebra, blocks of rows and their statistics."""
