"""Pipelines that learn batch by batch, or prepare both views."""

from ._streaming import StreamingPipeline, make_streaming_pipeline
from ._two_view import TwoViewPipeline

__all__ = ["StreamingPipeline", "TwoViewPipeline", "make_streaming_pipeline"]

# Pickles name a class by its module, which has to be the public one.
for _name in __all__:
    globals()[_name].__module__ = __name__
