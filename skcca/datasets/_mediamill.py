"""Mediamill: video features paired with concept labels."""

from typing import Any

import numpy as np

from .._core.linalg import Array
from .._core.matrices import to_dense
from ._sources import download, read_local


def fetch_mediamill(*, data_id: int | None = None, data_home: Any = None) -> tuple[Array, Array]:
    """Load the Mediamill video data of Snoek et al. (2006).

    It is read from ``mediamill.npz``, with the arrays ``features`` and ``labels``, in the
    folder that the environment variable ``SKCCA_DATA`` names, if that file exists.
    Otherwise it comes from OpenML.

    Parameters
    ----------
    data_id : int, default=None
        The OpenML data set to use. None looks up the name ``"mediamill"``, which is a guess that
        has not been verified against OpenML. If that fails, give the id from its site.
    data_home : str or path, default=None
        scikit-learn's download cache.

    Returns
    -------
    X : ndarray of shape (n_samples, 120)
        Visual features.
    y : ndarray of shape (n_samples, 101)
        1 where a concept is present, else 0.
    """
    query: dict[str, Any] = {"name": "mediamill"} if data_id is None else {"data_id": data_id}
    local = read_local("mediamill", ("features", "labels"))
    features, labels = map(to_dense, local or download("mediamill", data_home, **query))
    if np.ndim(labels) != 2:
        raise ValueError(
            "This Mediamill data has no matrix of concept labels. Pass the data_id of a "
            "multi-label version, or provide mediamill.npz through SKCCA_DATA."
        )
    present = np.isin(np.char.lower(labels.astype(str)), ("1", "1.0", "true"))
    return features.astype(np.float64), present.astype(np.float64)
