"""Checks of constructor arguments. Unlike ``check_scalar``, they refuse NaN and booleans."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

_FLOAT_TYPES = (np.float64, np.float32, float, "float64", "float32")


def check_count(
    name: str, value: Any, *, minimum: int = 1, also: Sequence[str | None] = ()
) -> None:
    """Require an integer of at least ``minimum``, or one of ``also``."""
    valid = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum
    _require(valid, name, value, f"an integer of at least {minimum}", also)


def check_number(
    name: str,
    value: Any,
    *,
    positive: bool = False,
    finite: bool = True,
    maximum: float = np.inf,
    also: Sequence[str | None] = (),
) -> None:
    """Require a number from 0 to ``maximum``, or one of ``also``."""
    is_real = type(value) in (float, int) or (isinstance(value, Real) and type(value) is not bool)
    number = float(value) if is_real else np.nan
    in_range = (number > 0 if positive else number >= 0) and number <= maximum
    if in_range and not (finite and number == np.inf):
        return
    wanted = ("a finite number " if finite else "a number ") + (
        "above 0" if positive else "of at least 0"
    )
    wanted += f" and at most {maximum:g}" if maximum < np.inf else ""
    _require(False, name, value, wanted, also)


def check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    """Require one of some strings."""
    valid = isinstance(value, str) and value in choices
    _require(valid, name, value, "one of " + ", ".join(map(repr, choices)), ())


def check_float_type(name: str, value: Any) -> None:
    """Require single or double precision, as a type, a dtype or its name."""
    valid = isinstance(value, type | np.dtype | str) and value in _FLOAT_TYPES
    _require(valid, name, value, "np.float32 or np.float64", ())


def check_flag(name: str, value: Any) -> None:
    """Require a boolean."""
    _require(isinstance(value, bool | np.bool_), name, value, "True or False", ())


def check_verbose(value: Any) -> None:
    """Require a boolean or a count."""
    if not isinstance(value, bool | np.bool_):
        check_count("verbose", value, minimum=0)


def check_jobs(value: Any) -> None:
    """Require a number of joblib workers."""
    valid = isinstance(value, Integral) and not isinstance(value, bool) and value != 0
    _require(valid, "n_jobs", value, "an integer other than 0", (None,))


def draw_seed(random_state: Any) -> int:
    """Turn a ``random_state`` argument into one integer, which a pickle can hold."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    try:
        return int(check_random_state(random_state).randint(2**31 - 1))
    except ValueError as error:
        raise ValueError(
            "random_state must be None, an integer from 0 to 2**32 - 1 or a NumPy generator; "
            f"got {random_state!r}."
        ) from error


def _require(valid: bool, name: str, value: Any, wanted: str, also: Sequence[str | None]) -> None:
    if valid or ((value is None or isinstance(value, str)) and value in also):
        return
    wanted += "".join(f", or {choice!r}" for choice in also)
    raise ValueError(f"{name} must be {wanted}; got {value!r}.")
