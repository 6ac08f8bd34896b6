"""Two-view tasks made from real data, from the ``SKCCA_DATA`` folder or else downloaded."""

import csv
import gzip
import os
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import fetch_file, fetch_openml, get_data_home, load_digits

from .._core.linalg import Array
from .._core.matrices import to_dense
from .._inputs.params import check_choice, check_count, check_number

#: Each set's name on OpenML, and its colour channels. Test images are the last 10,000.
_OPENML = {
    "mnist": ("mnist_784", 1),
    "fashion_mnist": ("Fashion-MNIST", 1),
    "cifar10": ("CIFAR_10", 3),
}
_N_TEST = 10_000
_PARTS = ("train", "validation", "test")
_MULTI30K_URL = (
    "https://raw.githubusercontent.com/multi30k/dataset/"
    "a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/"
)
#: The stem of each subset's files, and the SHA-256 sums of the English and the German one.
_MULTI30K = {
    "train": (
        "train",
        "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
        "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    ),
    "test": (
        "test_2016_flickr",
        "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
        "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
    ),
}


def load_split_digits(*, return_labels: bool = False) -> tuple[Array, ...]:
    """Load scikit-learn's 8 x 8 digits as top and bottom halves. Nothing is downloaded.

    Parameters
    ----------
    return_labels : bool, default=False
        Whether to also return the digits.

    Returns
    -------
    X, y : ndarray of shape (1797, 32)
        The halves, with pixels from 0 to 1.
    labels : ndarray of shape (1797,)
        Only if ``return_labels``.
    """
    pixels, labels = load_digits(return_X_y=True)
    halves = tuple(half / 16 for half in np.hsplit(pixels, 2))
    return (*halves, labels) if return_labels else halves


def fetch_split_images(
    name: str = "mnist",
    *,
    subset: str = "train",
    return_labels: bool = False,
    data_home: Any = None,
) -> tuple[Array, ...]:
    """Load a standard image set as top and bottom halves.

    It is read from ``<name>.npz`` in the folder that the environment variable
    ``SKCCA_DATA`` names, if that file exists, with the arrays ``train_images``,
    ``train_labels``, ``test_images`` and ``test_labels``. Otherwise it comes from OpenML.

    Parameters
    ----------
    name : {"mnist", "fashion_mnist", "cifar10"}, default="mnist"
        The data set.
    subset : {"train", "test"}, default="train"
        Which of its standard parts.
    return_labels : bool, default=False
        Whether to also return the classes.
    data_home : str or path, default=None
        scikit-learn's download cache.

    Returns
    -------
    X, y : ndarray of shape (n_samples, n_pixels / 2)
        The flattened halves (row, column, colour), with pixels from 0 to 1.
    labels : ndarray of shape (n_samples,)
        Only if ``return_labels``.
    """
    pixels, labels = _images(name, subset, data_home)
    halves = tuple(half / 255 for half in np.hsplit(pixels, 2))
    return (*halves, labels) if return_labels else halves


def make_cluttered_digits(
    n_samples: int | None = None,
    *,
    subset: str = "train",
    clutter: float = 2.0,
    data_home: Any = None,
) -> tuple[Array, Array]:
    """Lay MNIST digits over Fashion-MNIST images, so that most variance is irrelevant.

    Image ``i`` is ``mnist[i] / 255 + clutter * fashion[i] / 255``. Both sets are found as
    in :func:`fetch_split_images`.

    Parameters
    ----------
    n_samples : int, default=None
        How many of the first images to take. None gives the standard task: 20,000
        training or 5,000 test images.
    subset : {"train", "test"}, default="train"
        Which part of both sets.
    clutter : float, default=2.0
        Strength of the clothes. 0 gives clean MNIST.
    data_home : str or path, default=None
        scikit-learn's download cache.

    Returns
    -------
    X : ndarray of shape (n_samples, 784)
        The images.
    y : ndarray of shape (n_samples,)
        The digits.
    """
    check_count("n_samples", n_samples, also=(None,))
    check_number("clutter", clutter)
    digits, labels = _images("mnist", subset, data_home)
    if n_samples is not None and n_samples > len(digits):
        raise ValueError(f"n_samples={n_samples} is above the {len(digits)} {subset} images.")
    rows = slice(n_samples or (20_000 if subset == "train" else 5_000))
    X = digits[rows] / 255
    if clutter:
        X += clutter * (_images("fashion_mnist", subset, data_home)[0][rows] / 255)
    return X, labels[rows]


def _images(name: str, subset: str, data_home: Any) -> tuple[Array, Array]:
    """Return flattened images with values from 0 to 255, and integer labels."""
    check_choice("name", name, tuple(_OPENML))
    check_choice("subset", subset, ("train", "test"))
    if (local := read_local(name, (f"{subset}_images", f"{subset}_labels"))) is not None:
        images, labels = local
    else:
        openml_name, channels = _OPENML[name]
        rows = slice(-_N_TEST) if subset == "train" else slice(-_N_TEST, None)
        planes, labels = (a[rows] for a in download(name, data_home, name=openml_name, version=1))
        images = planes.reshape(len(planes), channels, -1).swapaxes(1, 2)
    return images.reshape(len(images), -1), labels.astype(np.int64).ravel()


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


def fetch_multi30k(*, subset: str = "train", data_home: Any = None) -> tuple[list[str], list[str]]:
    """Load Multi30k's image captions in English and German (Elliott et al., 2016).

    Its licence allows non-commercial research only. It is read from ``multi30k.csv.gz``, with the
    columns ``part``, ``en`` and ``de``, in the folder that the environment variable ``SKCCA_DATA``
    names, if that file exists. Otherwise it is downloaded once from its authors' repository.

    Parameters
    ----------
    subset : {"train", "test"}, default="train"
        The 29,000 training pairs, or the 1,000 of the 2016 test set.
    data_home : str or path, default=None
        scikit-learn's download cache.

    Returns
    -------
    english, german : list of str
        The captions, and their translations.

    Raises
    ------
    ValueError
        If the local file lacks a column, or has a part other than train, validation and test.
    OSError
        If the files cannot be downloaded, or have other checksums than expected.
    """
    check_choice("subset", subset, tuple(_MULTI30K))
    if path := _local_file("multi30k.csv.gz"):
        rows = [row for row in _read_captions(path) if row["part"] == subset]
        return [row["en"] for row in rows], [row["de"] for row in rows]
    folder = Path(get_data_home(data_home)) / "multi30k"
    folder.mkdir(exist_ok=True)
    stem, *sums = _MULTI30K[subset]
    try:
        paths = [
            fetch_file(_MULTI30K_URL + name, folder, name, sha256, n_retries=0)
            for name, sha256 in zip((f"{stem}.en.gz", f"{stem}.de.gz"), sums, strict=True)
        ]
    except (OSError, ValueError) as error:  # the latter for a wrong checksum
        raise OSError(
            f"Could not fetch Multi30k ({error}). To work offline, put multi30k.csv.gz in a folder "
            "and set the environment variable SKCCA_DATA to it."
        ) from error
    english, german = (
        [line.decode() for line in gzip.decompress(path.read_bytes()).splitlines()]
        for path in paths
    )
    return english, german


def _read_captions(path: Path) -> list[dict[str, str]]:
    with gzip.open(path, "rt", encoding="utf-8-sig", newline="") as file:
        rows = list(reader := csv.DictReader(file))
        if missing := [
            name for name in ("part", "en", "de") if name not in (reader.fieldnames or ())
        ]:
            raise ValueError(f"{path} lacks the columns {missing}. It has {reader.fieldnames}.")
    for number, row in enumerate(rows, 1):
        if None in row or None in row.values():
            raise ValueError(f"Row {number} of {path} has another number of cells than its header.")
        if row["part"] not in _PARTS:
            raise ValueError(f"Row {number} of {path} has the part {row['part']!r}. Use {_PARTS}.")
    return rows


def _local_file(name: str) -> Path | None:
    folder = os.environ.get("SKCCA_DATA")
    return path if folder and (path := Path(folder).expanduser() / name).is_file() else None


def read_local(stem: str, keys: tuple[str, ...]) -> list[Array] | None:
    """Return arrays of ``$SKCCA_DATA/<stem>.npz``, or None if there is no such file."""
    if not (path := _local_file(f"{stem}.npz")):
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
