"""Checks of constructor arguments, which return the value as a plain Python one.

Unlike ``check_scalar``, they refuse NaN and booleans.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

TARGET_TYPES = ("auto", "labels", "continuous")
_FLOAT_TYPES = (np.float64, np.float32, float, "float64", "float32")


def check_count(name: str, value: Any, *, minimum: int = 1, also: Sequence[str | None] = ()) -> Any:
    """Require an integer of at least ``minimum``, or one of ``also``."""
    if _is_integer(value) and value >= minimum:
        return int(value)
    return _one_of(also, name, value, f"an integer of at least {minimum}")


def check_number(
    name: str,
    value: Any,
    *,
    positive: bool = False,
    finite: bool = True,
    maximum: float = np.inf,
    also: Sequence[str | None] = (),
) -> Any:
    """Require a number from 0 to ``maximum``, or one of ``also``."""
    is_real = type(value) in (float, int) or (isinstance(value, Real) and type(value) is not bool)
    number = float(value) if is_real else np.nan
    in_range = (number > 0 if positive else number >= 0) and number <= maximum
    if in_range and not (finite and number == np.inf):
        return number
    wanted = "a finite number " if finite else "a number "
    wanted += "above 0" if positive else "of at least 0"
    wanted += f" and at most {maximum:g}" if maximum < np.inf else ""
    return _one_of(also, name, value, wanted)


def check_ridge(
    name: str, value: Any, *, finite: bool = False, rules: Sequence[str] = ("auto", "oas")
) -> float | str:
    """Require a ridge from 0 to infinity, or the name of one of some ``rules``."""
    ridge: float | str = check_number(name, value, finite=finite, also=rules)
    return ridge


def check_scale(name: str, value: Any, is_automatic: bool, otherwise: bool = False) -> bool | str:
    """Return the units of a view's ridge: its own (False), standardised (True) or "range".

    "auto" is the last if the ridge ``is_automatic``.
    """
    if isinstance(value, bool | np.bool_):
        return bool(value)
    choice = _one_of(("auto", "range"), name, value, "True or False")
    return "range" if is_automatic or choice == "range" else otherwise


def check_scales(
    value: Any, ridges: Sequence[Any], otherwise: bool = False
) -> tuple[bool | str, ...]:
    """Read ``scale``, as one value or a pair, for X and y with these ridges."""
    given = value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    pairs = zip(given, ridges, strict=True)
    return tuple(check_scale("scale", scale, k == "auto", otherwise) for scale, k in pairs)


def check_choice(name: str, value: Any, choices: Sequence[str]) -> str:
    """Require one of some strings."""
    if not (isinstance(value, str) and value in choices):
        raise _refusal(name, value, "one of " + ", ".join(map(repr, choices)))
    return value


def check_float_type(name: str, value: Any) -> np.dtype[Any]:
    """Require single or double precision, as a type, a dtype or its name."""
    if not (isinstance(value, type | np.dtype | str) and value in _FLOAT_TYPES):
        raise _refusal(name, value, "np.float32 or np.float64")
    return np.dtype(value)


def check_flag(name: str, value: Any) -> bool:
    """Require a boolean."""
    if not isinstance(value, (bool, np.bool_)):
        raise _refusal(name, value, "True or False")
    return bool(value)


def check_verbose(value: Any) -> int:
    """Require a boolean or a count."""
    return int(
        value if isinstance(value, bool | np.bool_) else check_count("verbose", value, minimum=0)
    )


def check_jobs(value: Any) -> Any:
    """Require a number of joblib workers."""
    if _is_integer(value) and value != 0:
        return value
    return _one_of((None,), "n_jobs", value, "an integer other than 0")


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


def fixed_seed(random_state: Any) -> int:
    """Return the same seed at every call, so that reading a model cannot change it."""
    return 0 if random_state is None else draw_seed(deepcopy(random_state))


class Options(NamedTuple):
    """The arguments that mean the same to every estimator, and that are no part of its problem.

    An estimator that lacks one has the default. ``confounds`` is checked where X is read.
    """

    target_type: str = "auto"
    confounds: Any = None
    half_life: float | None = None
    correlation_power: float = 0.0
    readout: str = "auto"
    compute_dtype: Any = np.float64
    n_jobs: int | None = None
    verbose: int = 0

    @classmethod
    def of(cls, estimator: Any) -> "Options":
        """Check those that an estimator has."""
        given = vars(estimator)
        return cls(**{name: check(given[name]) for name, check in _CHECKS.items() if name in given})


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "target_type": partial(check_choice, "target_type", choices=TARGET_TYPES),
    "confounds": lambda selector: selector,
    "half_life": partial(check_number, "half_life", positive=True, also=(None,)),
    "correlation_power": partial(check_number, "correlation_power"),
    "readout": partial(check_choice, "readout", choices=("auto", "corrected", "training")),
    "compute_dtype": partial(check_float_type, "compute_dtype"),
    "n_jobs": check_jobs,
    "verbose": check_verbose,
}


def check_seed(random_state: Any) -> Any:
    """Require a ``random_state``, without drawing from it."""
    if not (_is_integer(random_state) and 0 <= random_state < 2**32):
        fixed_seed(random_state)
    return random_state


def _is_integer(value: Any) -> bool:
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def _one_of(choices: Sequence[str | None], name: str, value: Any, wanted: str) -> Any:
    if (value is None or isinstance(value, str)) and value in choices:
        return value
    raise _refusal(name, value, wanted + "".join(f", or {choice!r}" for choice in choices))


def _refusal(name: str, value: Any, wanted: str) -> ValueError:
    return ValueError(f"{name} must be {wanted}; got {value!r}.")
