"""A user who waits at a terminal sees a bar. Logs and workers get none."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from skcca import CanonicalRidge
from skcca._core import warn
from skcca.stats import permutation_test

from ..estimators import each, make


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(job, monkeypatch, stream=Terminal, delay=0):
    monkeypatch.setattr(warn, "_DELAY", delay)
    monkeypatch.setattr(sys, "stderr", stream())
    job()
    return sys.stderr.getvalue()


@each(["iterative", "cv", "selective", "preconditioned", "online"])
def test_a_fit_shows_a_bar(name, views, monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    assert " left" in shown(lambda: make(name).fit(*views), monkeypatch)


@pytest.mark.parametrize("quiet", ["log", "short", "worker", "variable"])
def test_when_no_bar_is_shown(quiet, views, monkeypatch):
    def job():
        return permutation_test(CanonicalRidge(1), *views, 9)

    def in_worker():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(job).result()

    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    assert "permutation_test" in shown(job, monkeypatch)
    monkeypatch.setenv("TQDM_DISABLE", "1" * (quiet == "variable"))
    stream, delay = io.StringIO if quiet == "log" else Terminal, 60 * (quiet == "short")
    assert not shown(in_worker if quiet == "worker" else job, monkeypatch, stream, delay)


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


class BareLog(list):
    write = list.append

    def getvalue(self):
        return "".join(self)


def test_a_notebook_gets_a_text_bar_and_a_stream_without_isatty_gets_none(views, monkeypatch):
    def job():
        return permutation_test(CanonicalRidge(1), *views, 9)

    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    assert " left" in shown(job, monkeypatch, Notebook)
    assert not shown(job, monkeypatch, Notebook, delay=60)
    assert not shown(job, monkeypatch, BareLog)
    monkeypatch.setattr(sys, "stderr", None)
    assert job().p_value[0] == 0.1
