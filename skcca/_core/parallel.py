"""Workers, threads and cache-sized tiles, for the work that BLAS does not speed up by itself.

With millions of rows, the time goes on moving memory. A tile stays in the cache for all the work on
it, and its temporaries need no fresh pages.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import cache
from itertools import islice
from threading import Thread
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, effective_n_jobs
from threadpoolctl import ThreadpoolController

from .linalg import Array

#: Below this many multiplications, starting threads costs more than it saves.
_LEAST_WORK = 2**21
#: BLAS neither repacks nor threads a product of up to this many multiplications. That suits
#: matrices of up to so many columns; wider ones get tiles of a fixed height, and BLAS's threads.
_SMALL_PRODUCT, _THIN, _WIDE_HEIGHT = 10**6, 32, 4096


_T = TypeVar("_T")


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


def in_threads(
    function: Callable[..., _T], calls: Sequence[Sequence[Any]], work: float
) -> list[_T]:
    """Return ``function(*call)`` for each call, given their multiplications in all.

    It takes as many threads as BLAS and OpenMP may, so the limits that users and joblib set
    on those hold here too. The results do not depend on that number.
    """
    if work < _LEAST_WORK:
        return [function(*call) for call in calls]
    n_threads = min(len(calls), min((pool["num_threads"] for pool in _pools().info()), default=1))
    errors: dict[str, Any] = dict(np.geterr())  # which each thread has for itself
    shares = [Future[list[_T]]() for _ in range(n_threads)]

    def take_share(first: int) -> None:
        try:
            with np.errstate(**errors):
                shares[first].set_result([function(*call) for call in calls[first::n_threads]])
        except BaseException as error:
            shares[first].set_exception(error)

    # An executor would refuse work once the main thread has ended. The caller works too. If it
    # slept, the new threads would crowd onto its core, since BLAS's own still spin on the others.
    threads = [Thread(target=take_share, args=(first,)) for first in range(1, n_threads)]
    for thread in threads:
        thread.start()
    take_share(0)
    wait(shares)
    return [shares[index % n_threads].result()[index // n_threads] for index in range(len(calls))]


def in_rounds(calls: Iterable[Any], size: int, **options: Any) -> Iterator[Any]:
    """Yield the results of joblib's delayed calls, so many for each worker at a time.

    ``return_as="generator"`` would do, but joblib's multiprocessing backend lacks it.
    """
    rest, size = iter(calls), size * effective_n_jobs(options["n_jobs"])
    with Parallel(**options) as parallel:
        while results := parallel(islice(rest, size)):
            yield from results


def row_tiles(matrix: Array) -> Iterator[slice]:
    """Yield runs of rows."""
    width = max(matrix.shape[1], 8)
    height = _SMALL_PRODUCT // width**2 if width <= _THIN else _WIDE_HEIGHT
    return (slice(start, start + height) for start in range(0, len(matrix), height))


def for_each_view(function: Callable[[int], _T], matrices: Sequence[Array]) -> list[_T]:
    """Call a function of each view's position, in threads if BLAS leaves the cores free."""
    work = sum(matrix.size for matrix in matrices) * (matrices[0].shape[1] <= _THIN)
    return in_threads(function, [(view,) for view in range(len(matrices))], work)


def inner_products(left: Sequence[Array], right: Sequence[Array]) -> Array:
    """Return ``hstack(left).T @ hstack(right)``, multiplied in the precision of ``right``."""
    blocks = [[np.zeros((a.shape[1], b.shape[1])) for b in right] for a in left]
    for rows in row_tiles(max(*left, *right, key=np.size)):
        for a, totals in zip(left, blocks, strict=True):
            tile = a[rows].astype(right[0].dtype, copy=False).T
            for b, total in zip(right, totals, strict=True):
                total += tile @ b[rows]
    return np.block(blocks)


def squared_lengths(matrix: Array, diagonal: Array) -> Array:
    """Return each column's squared length in a diagonal metric."""
    total = np.zeros(matrix.shape[1])
    for rows in row_tiles(matrix):
        total += diagonal[rows].astype(matrix.dtype, copy=False) @ np.square(matrix[rows])
    return total
