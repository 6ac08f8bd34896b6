"""Work in threads."""

import pytest
from threadpoolctl import threadpool_limits

from skcca._core.parallel import in_threads


def test_results_keep_their_order_and_errors_reach_the_caller():
    with threadpool_limits(3):
        assert in_threads(divmod, [(n, 2) for n in range(7)], 1e9) == [
            divmod(n, 2) for n in range(7)
        ]
        with pytest.raises(ZeroDivisionError):
            in_threads(divmod, [(1, 1), (1, 0)], 1e9)
