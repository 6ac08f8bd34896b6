"""PyTorch is not among the test extra's packages; its tests run where it is installed."""

from importlib.util import find_spec

collect_ignore = [] if find_spec("torch") else ["skcca/nn", "tests/nn"]
