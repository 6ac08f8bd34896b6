"""Messages to the user: warnings that point at their own line, and progress."""

import multiprocessing
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

#: Is given each line of progress.
Report = Callable[[str], None]
#: A bar appears after this many seconds.
_DELAY = 3.0
#: How the messages begin that this thread ignores, or None if it ignores none.
_IGNORED: ContextVar[str | None] = ContextVar("ignored", default=None)


def silent(line: str) -> None:
    """Report nothing."""


def progress_bar(name: str, total: float) -> Any:
    """Return a bar that shows the time left, in a terminal or a notebook, once a wait is long.

    It is plain text, so a notebook needs no widgets. Workers, work that is repeated in silence and
    the variable ``TQDM_DISABLE`` turn it off.
    """
    is_worker = (
        multiprocessing.parent_process()
        or threading.current_thread() is not threading.main_thread()
    )
    is_watched = type(sys.stderr).__module__.startswith("ipykernel") or (
        hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
    )
    is_off = is_worker or not is_watched or _IGNORED.get() == "" or os.environ.get("TQDM_DISABLE")
    style = "{l_bar}{bar}| {elapsed}, {remaining} left"
    return tqdm(None, name, total, False, disable=bool(is_off), delay=_DELAY, bar_format=style)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first caller outside this package and scikit-learn."""
    if _IGNORED.get() == "":
        return
    level, frame = 2, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("skcca.", "sklearn.")):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


class _InSilentThreads(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _IGNORED.get() is not None


class _Silenced(Warning, metaclass=_InSilentThreads):
    """To a filter, every warning is of this category in a silent thread, and none elsewhere."""


@contextmanager
def silence(beginning: str = "") -> Iterator[None]:
    """Ignore this thread's warnings, or those whose messages have some beginning.

    ``catch_warnings`` swaps the filters of the whole process. Threads that overlap in it silence
    each other, and can leave the process deaf for good.
    """
    filters: Any = warnings.filters
    entry = "ignore", re.compile(re.escape(beginning)), _Silenced, None, 0
    token = _IGNORED.set("" if _IGNORED.get() == "" else beginning)
    filters.insert(0, entry)
    try:
        yield
    finally:
        _IGNORED.reset(token)
        with suppress(ValueError):  # someone has reset the filters
            filters.remove(entry)
