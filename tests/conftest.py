import os
from pathlib import Path

import pytest
from hypothesis import settings

from skcca.datasets import make_paired_views

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def data_file():
    """Find a file in SKCCA_DATA, or skip the test."""

    def find(name):
        path = Path(os.environ.get("SKCCA_DATA", "")) / name
        if not os.environ.get("SKCCA_DATA") or not path.is_file():
            pytest.skip(f"needs {name} in the folder that SKCCA_DATA names")
        return path

    return find


@pytest.fixture
def views():
    return make_paired_views(400, 6, 5, correlations=(0.9, 0.7, 0.5), random_state=0)
