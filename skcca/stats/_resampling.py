"""Running many fits or seeded draws, on workers and with progress."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from sklearn import config_context, get_config

from .._core.warn import silence
from .._inputs.params import check_jobs, check_verbose

_T = TypeVar("_T")
#: Progress is printed this many times.
_REPORTS = 20


class Runner:
    """Runs numbered jobs on joblib's workers, and prints its progress under ``name``."""

    def __init__(self, name: str, n_jobs: int | None, verbose: int) -> None:
        check_jobs(n_jobs)
        check_verbose(verbose)
        self._name, self._n_jobs, self._verbose = name, n_jobs, verbose

    def map(self, job: Callable[[int], _T], count: int) -> list[_T]:
        """Return the results of the jobs from 0 up to ``count``, in order."""
        n_shares = max(effective_n_jobs(self._n_jobs), _REPORTS if self._verbose else 1)
        shares = np.array_split(np.arange(count), min(n_shares, count))
        results: list[_T] = []
        for part in Parallel(n_jobs=self._n_jobs, return_as="generator")(
            delayed(_run_all)(job, share.tolist(), get_config()) for share in shares
        ):
            results += part
            if self._verbose:
                print(f"[{self._name}] {len(results)} of {count}", flush=True)
        return results

    def draw(self, draw: Callable[[np.random.Generator], _T], count: int, seed: int) -> list[_T]:
        """Call ``draw`` many times. Each call has its own seed, whatever the number of jobs."""
        return self.map(lambda number: quietly(draw, np.random.default_rng([seed, number])), count)


def _run_all(job: Callable[[int], _T], numbers: Sequence[int], config: dict[str, Any]) -> list[_T]:
    """scikit-learn's own ``Parallel`` would also swap the warning filters, which threads share."""
    with config_context(**config):
        return list(map(job, numbers))


def quietly(function: Callable[..., _T], *arguments: Any) -> _T:
    """Call a function without its warnings. The fit to all the rows gave those that matter."""
    with silence():
        return function(*arguments)
