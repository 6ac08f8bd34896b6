"""The release, which pickles record."""

__version__ = "0.4.0"
