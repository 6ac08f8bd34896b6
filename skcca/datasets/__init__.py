"""Paired data: generators with known correlations, and standard two-view tasks."""

from ._real import (
    fetch_mediamill,
    fetch_multi30k,
    fetch_split_images,
    load_split_digits,
    make_cluttered_digits,
)
from ._synthetic import make_paired_views, make_sparse_views, stream_paired_views

__all__ = [
    "fetch_mediamill",
    "fetch_multi30k",
    "fetch_split_images",
    "load_split_digits",
    "make_cluttered_digits",
    "make_paired_views",
    "make_sparse_views",
    "stream_paired_views",
]
