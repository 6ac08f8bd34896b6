"""Settings that the tests and the docstring examples share."""

import os
from importlib.util import find_spec

os.environ.setdefault("MPLBACKEND", "Agg")
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    os.environ.setdefault("OMP_NUM_THREADS", "1")

_NEEDS = {
    "torch": ["skcca/nn", "tests/nn"],
    "matplotlib": ["skcca/plot", "tests/plot"],
    "distributed": [
        "skcca/_inputs/dask_arrays.py",
        "skcca/_inputs/dask_order.py",
        "tests/libraries/test_dask.py",
    ],
}
collect_ignore = [path for name, paths in _NEEDS.items() if not find_spec(name) for path in paths]
