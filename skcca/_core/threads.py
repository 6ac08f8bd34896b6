"""Running SciPy's sparse products, which use one core each, side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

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
    with ThreadPoolExecutor(
        min((pool["num_threads"] for pool in _pools().info()), default=1)
    ) as pool:
        return list(pool.map(lambda call: function(*call), calls))
