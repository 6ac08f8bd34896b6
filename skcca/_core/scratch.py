"""Memory that a stream's blocks use in turn.

The C allocator hands a freed block back to the system, and faults it in again for the next
one, which costs a stochastic pass a tenth of its time.
"""

import threading

import numpy as np

from .linalg import Array

#: A thread holds on to at most this many values a view.
_MOST_VALUES = 2**21
_held = threading.local()


def single_block(view: int, shape: tuple[int, int]) -> Array:
    """Return an unset float32 block, which is this thread's until it asks for the view's next."""
    size, buffers = shape[0] * shape[1], vars(_held).setdefault("buffers", {})
    if size > _MOST_VALUES:
        return np.empty(shape, np.float32)
    if len(buffers.get(view, ())) < size:
        buffers[view] = np.empty(size, np.float32)
    return buffers[view][:size].reshape(shape)
