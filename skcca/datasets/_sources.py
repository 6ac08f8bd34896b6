"""Where real data comes from: the ``SKCCA_DATA`` folder, or else OpenML."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import fetch_openml

from .._core.linalg import Array


def read_local(stem: str, keys: tuple[str, ...]) -> list[Array] | None:
    """Return arrays of ``$SKCCA_DATA/<stem>.npz``, or None if there is no such file."""
    folder = os.environ.get("SKCCA_DATA")
    if not folder or not (path := Path(folder).expanduser() / f"{stem}.npz").is_file():
        return None
    with np.load(path) as archive:
        if missing := [key for key in keys if key not in archive]:
            raise ValueError(f"{path} lacks the arrays {missing}. It needs {list(keys)}.")
        return [archive[key] for key in keys]


def download(stem: str, data_home: Any, /, **query: Any) -> tuple[Array, Array]:
    """Return a data set's features and targets through scikit-learn's cache."""
    try:
        bunch = fetch_openml(**query, data_home=data_home, as_frame=False, parser="liac-arff")
    except (OSError, ValueError) as error:  # OpenMLError is a ValueError, and is not public
        raise OSError(
            f"Could not fetch {stem} from OpenML ({error}). To work offline, put {stem}.npz in a "
            "folder and set the environment variable SKCCA_DATA to it."
        ) from error
    return bunch.data, bunch.target
