import gzip
import hashlib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread
from types import SimpleNamespace
from urllib.error import URLError

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

from skcca import datasets
from skcca.datasets import _real

from .helpers import equation_2


@pytest.fixture(autouse=True)
def openml(monkeypatch):
    """Stand in for OpenML. It is offline until a test sets ``data`` and ``target``."""
    server = SimpleNamespace(data=None, target=None, queries=[])

    def fetch(**query):
        server.queries.append(query)
        if server.data is None:
            raise URLError("offline")
        return server

    monkeypatch.setattr(_real, "fetch_openml", fetch)
    return server


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SKCCA_DATA", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("kind", ["exact", "planted"])
def test_generators_have_the_correlations_that_they_state(kind):
    X, y, rho = datasets.make_paired_views(
        100_000, 40, 30, kind=kind, return_correlations=True, random_state=0
    )
    assert_allclose(equation_2(X, y)[0][:4], rho, atol=0.012)
    assert kind == "planted" or np.allclose(rho, [0.9, 0.8, 0.7, 0.6])


@pytest.mark.parametrize("kind", ["exact", "planted"])
def test_a_stream_is_the_same_rows_in_batches(kind):
    batches = datasets.stream_paired_views(95, batch_size=20, kind=kind, random_state=1)
    whole = datasets.make_paired_views(95, kind=kind, random_state=1)
    for parts, view in zip(zip(*batches, strict=True), whole, strict=True):
        assert_allclose(np.vstack(parts), view, atol=1e-12)


@pytest.mark.parametrize("correlations", [(), (1.2,), (0.5,) * 11, 0.5])
def test_impossible_correlations_are_refused(correlations):
    with pytest.raises(ValueError, match="correlations"):
        datasets.stream_paired_views(correlations=correlations)


def test_sparse_views_have_the_stated_covariance():
    X, y, u, v = datasets.make_sparse_views(
        100_000, 6, n_nonzero=2, autocorrelation=0.6, return_weights=True, random_state=0
    )
    within = 0.6 ** abs(np.subtract.outer(range(6), range(6)))
    between = 0.9 * np.outer(within @ u, within @ v)
    assert_allclose(np.cov(X.T, y.T), np.block([[within, between], [between.T, within]]), atol=0.02)
    assert np.count_nonzero(u) == 2 and u @ within @ u == pytest.approx(1)


def test_split_digits_are_the_two_halves():
    X, y, labels = datasets.load_split_digits(return_labels=True)
    assert_array_equal(np.hstack([X, y]) * 16, load_digits().data)
    assert_array_equal(labels, load_digits().target)


def test_local_files_come_first_and_clutter_does_not_wrap(folder, openml):
    images = np.random.default_rng(0).integers(256, size=(2, 5, 4, 4), dtype=np.uint8)
    for name, part in zip(("mnist", "fashion_mnist"), images, strict=True):
        np.savez(folder / name, train_images=part, train_labels=np.arange(5))
    X, y = datasets.fetch_split_images()
    assert_array_equal(X, images[0, :, :2].reshape(5, 8) / 255)
    assert_array_equal(y, images[0, :, 2:].reshape(5, 8) / 255)
    cluttered = datasets.make_cluttered_digits(3)[0]
    assert_allclose(cluttered, (images[0] / 255 + images[1] / 127.5)[:3].reshape(3, 16))
    assert not openml.queries
    with pytest.raises(ValueError, match="lacks the arrays"):
        datasets.fetch_split_images(subset="test")


def test_openml_colour_planes_are_split_by_image_row(folder, openml):
    images = np.random.default_rng(0).integers(256, size=(10_004, 2, 2, 3))
    openml.data = images.transpose(0, 3, 1, 2).reshape(10_004, -1)
    openml.target = np.array(["7"] * 10_004, dtype=object)
    X, _, labels = datasets.fetch_split_images("cifar10", return_labels=True, data_home="cache")
    assert_array_equal(X, images[:4, 0].reshape(4, 6) / 255)
    assert labels.tolist() == [7] * 4 and openml.queries[0]["data_home"] == "cache"
    assert len(datasets.fetch_split_images("cifar10", subset="test")[0]) == 10_000


def test_mediamill_labels_become_numbers(folder, openml):
    openml.data, openml.target = np.eye(2), np.array([["TRUE", "FALSE"], ["0", "1"]], dtype=object)
    assert_array_equal(datasets.fetch_mediamill()[1], np.eye(2))
    np.savez(folder / "mediamill", features=np.ones((1, 3)), labels=[[0, 1]])
    assert datasets.fetch_mediamill()[1].tolist() == [[0, 1]]


def test_being_offline_points_to_the_folder(folder):
    with pytest.raises(OSError, match=r"mnist\.npz.*SKCCA_DATA"):
        datasets.fetch_split_images()


@pytest.mark.slow
def test_split_mnist_has_its_known_correlations(data_file):
    data_file("mnist.npz")
    rho = equation_2(*datasets.fetch_split_images(), 1e-9, 1e-9)[0]
    assert_allclose(rho[:4], [0.9720, 0.9490, 0.9402, 0.9222], atol=6e-5)


@pytest.fixture
def served(folder, monkeypatch):
    """Serve two small files of captions on loopback, and return their folder."""
    (site := folder / "site").mkdir()
    sums = []
    for language, text in (("en", "A dog.\nTwo men.\n"), ("de", "Ein Hund.\nZwei Männer.\n")):
        (site / f"train.{language}.gz").write_bytes(content := gzip.compress(text.encode()))
        sums.append(hashlib.sha256(content).hexdigest())
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(_real, "_MULTI30K_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setitem(_real._MULTI30K, "train", ("train", *sums))
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield site
        server.shutdown()


def test_multi30k_is_downloaded_once(served, folder):
    expected = ["A dog.", "Two men."], ["Ein Hund.", "Zwei Männer."]
    assert datasets.fetch_multi30k(data_home=folder) == expected
    (served / "train.en.gz").unlink()
    assert datasets.fetch_multi30k(data_home=folder) == expected


def test_multi30k_with_another_checksum_is_refused(served, folder):
    (served / "train.de.gz").write_bytes(gzip.compress(b"Eine Katze.\n"))
    with pytest.raises(OSError, match="SHA256"):
        datasets.fetch_multi30k(data_home=folder)


def test_multi30k_is_read_from_the_folder(served, folder):
    table = 'part,en,de\ntrain,NA,"a, b"\ntest,c,d\n'
    (folder / "multi30k.csv.gz").write_bytes(gzip.compress(table.encode()))
    assert datasets.fetch_multi30k(data_home=folder) == (["NA"], ["a, b"])


def test_multi30k_may_have_a_byte_order_mark(served, folder):
    (folder / "multi30k.csv.gz").write_bytes(
        gzip.compress("part,en,de\r\ntrain,a,b\r\n".encode("utf-8-sig"))
    )
    assert datasets.fetch_multi30k(data_home=folder) == (["a"], ["b"])


@pytest.mark.parametrize(
    "table",
    [
        "",
        "split,en,de\ntrain,a,b",
        "part,en,de\nTrain,a,b",
        "part,en,de\ntrain,a,b,c",
        "part,en,de\ntrain,a",
    ],
)
def test_a_multi30k_of_another_layout_is_named(table, served, folder):
    (folder / "multi30k.csv.gz").write_bytes(gzip.compress(table.encode()))
    with pytest.raises(ValueError, match=r"multi30k\.csv\.gz"):
        datasets.fetch_multi30k(data_home=folder)
