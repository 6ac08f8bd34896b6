"""The code in the README and the manual runs, and prints what they say."""

import doctest
import re
import runpy
from pathlib import Path
from unittest.mock import Mock

import pytest

from skcca import datasets

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")
PAGES = [p for p in ROOT.glob("doc/*.rst") if ">>>" in p.read_text(encoding="utf-8")]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.stem)
def test_manual_page(page):
    flags = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    failed, attempted = doctest.testfile(str(page), False, optionflags=flags, encoding="utf-8")
    assert attempted and not failed


def test_readme_example_prints_what_its_comments_say(capsys):
    code = re.search(r"```python\n(.*?)```", README, re.DOTALL)[1]
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*# (.*)", code)


def test_first_command_streams_close_to_exact_cca(capsys):
    results = runpy.run_path(str(ROOT / "examples" / "stream_digits.py"))
    assert results["streamed"] == pytest.approx(results["exact"], abs=0.01)
    assert "exact CCA" in capsys.readouterr().out


def test_readme_links_lead_somewhere():
    targets = re.findall(r"\]\(([^)]+)\)", README)
    assert targets and all((ROOT / target).exists() for target in targets)


def test_the_search_example_finds_translations_in_generated_text(monkeypatch, capsys):
    monkeypatch.setattr(datasets, "fetch_multi30k", Mock(side_effect=OSError("offline")))
    monkeypatch.syspath_prepend(ROOT / "examples")
    nearest = runpy.run_path(str(ROOT / "examples" / "cross_language_search.py"))["nearest"]
    assert (nearest == range(1000)).mean() > 0.5
    assert "generated text" in capsys.readouterr().out
