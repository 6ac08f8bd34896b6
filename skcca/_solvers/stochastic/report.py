"""What a stream says of its model: the correlations on new rows, and any doubt about them."""

from typing import NamedTuple

import numpy as np

from ..._core.linalg import Array, reciprocal
from .audit import Audit
from .pairs import Pairs

#: The training rows' correlations can be corrected up to this many free weights a row.
_MOST_LOAD = 0.5
#: The corrected ones have at least this standard error.
_LEAST_ERROR = 0.01
#: Chance accounts for this many standard errors.
_ERRORS = 2.0
#: A newer model also does better on a block by following a drift. This much hides any rise.
_RISE_DRIFT = 0.2
#: A correlation is told from noise once it has this many standard errors.
_SIGNIFICANT = 3.0
#: The sum rises fast if twice the rows would add this share.
_FAST_RISE = 0.1
#: A sum with this standard error is in doubt if the training rows show this share more, and may
#: show twice that.
_IMPRECISE, _OVERFITTED = 0.015, 0.1

_EXACT = "If the rows can be read again, call fit; if the views are narrow, use CanonicalRidge."


class Report(NamedTuple):
    """The correlations to expect of new rows, and a warning for the user, if one is due."""

    correlations: Array
    doubt: str | None


def report(audit: Audit | None, pairs: Pairs) -> Report:
    """Join the held-out measurements with what the training rows imply, by their precision."""
    found, error = _implied(pairs)
    rise = rise_error = np.zeros(pairs.rank)
    if audit is not None:
        live = slice(pairs.rank)
        rise, rise_error = (
            audit.rise[live],
            np.sqrt(audit.rise_noise[live]) + audit.drift / _RISE_DRIFT,
        )
        ahead = audit.lag * np.maximum(rise - rise_error, 0.0)
        measured = np.minimum(audit.correlations[live] + ahead, 1.0)
        own = np.sqrt(audit.noise[live] + (ahead / 2) ** 2 + audit.drift**2)
        # The training rows lose their say as far as the others contradict them.
        doubted = np.maximum(error**2, (found - measured) ** 2 - (_ERRORS * own) ** 2)
        trust = doubted / (doubted + own**2)
        found, error = np.maximum(found + trust * (measured - found), 0.0), np.sqrt(trust) * own
    return Report(found, _doubt(found, error, rise, rise_error, pairs.correlations))


def _implied(pairs: Pairs) -> tuple[Array, Array]:
    """Return the training correlations less their optimism, and the standard error of that.

    To first order, fitting adds ``load * (1 - r**2) / (2 * r)`` to a correlation on the training
    rows, and takes as much from it on new ones.
    """
    seen, load = pairs.correlations, pairs.n_free * pairs.noise
    if load > _MOST_LOAD:
        return 0 * seen, np.ones_like(seen)
    optimism = np.minimum((1 - seen**2) * load * reciprocal(seen) / (1 - load), abs(seen))
    return seen - optimism, optimism / 2 + (1 - seen**2) * pairs.noise**0.5 + _LEAST_ERROR


def _doubt(found: Array, error: Array, rise: Array, rise_error: Array, seen: Array) -> str | None:
    total, total_error = float(found.sum()), float(np.linalg.norm(error))
    if (found <= _SIGNIFICANT * error).all():
        return (
            "What the stream has found cannot be told from noise: on rows that it had not seen, "
            f"its correlations sum to {total:.2f} ± {total_error:.2f}. Give it more rows, in "
            f"random order, or raise k1 and k2, or metric_rank. {_EXACT}"
        )
    gain = np.log(2) * rise.sum()
    if gain > _FAST_RISE * total + _ERRORS * np.log(2) * np.linalg.norm(rise_error):
        return (
            f"The stream has not settled: its correlations sum to {total:.2f}, and are rising by "
            f"{gain:.2f} as the rows double. Give it more rows, or raise metric_rank. {_EXACT}"
        )
    excess = seen.sum() - (1 + _OVERFITTED) * total
    if total_error > _IMPRECISE and excess > max(_OVERFITTED * total - _ERRORS * total_error, 0.0):
        return (
            f"The stream has too few rows for its width: its correlations sum to {seen.sum():.2f} "
            f"on the rows that trained it, but to {total:.2f} ± {total_error:.2f} on others. Give "
            "it more rows, raise k1 and k2, or lower n_components."
        )
    return None
