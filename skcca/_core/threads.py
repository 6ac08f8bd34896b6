"""Running work that uses one core, such as sparse products, side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

_T = TypeVar("_T")
#: Below this many multiplications, starting threads costs more than it saves.
_LEAST_WORK = 2**21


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

    def take_share(first: int) -> list[_T]:
        with np.errstate(**errors):
            return [function(*call) for call in calls[first::n_threads]]

    # The caller works too. If it slept, the new threads would crowd onto its core, since
    # BLAS's own are still spinning on the others.
    with ThreadPoolExecutor(n_threads) as pool:
        others = pool.map(take_share, range(1, n_threads))
        shares = [take_share(0), *others]
    return [shares[index % n_threads][index // n_threads] for index in range(len(calls))]
