"""The pickle format: the codec for today's records, and one migration for each earlier version."""
