"""Small, seeded instances of every estimator, in the groups that tests apply to."""

from functools import partial
from importlib.util import find_spec

import pytest

from skcca import (
    CanonicalRidge,
    CanonicalRidgeCV,
    MultiviewCCA,
    ProbabilisticCanonicalRidge,
    SparseCCA,
    SparseCovarianceCoder,
    StochasticRiemannianCCA,
)

_coder = partial(SparseCovarianceCoder, batch_size=64, tol=0.3, random_state=0)

MAKERS = {
    "ridge": CanonicalRidge,
    "iterative": lambda n_components, **params: CanonicalRidge(
        n_components or 1, **{"solver": "iterative", "tol": 1e-11} | params
    ),
    "probabilistic": ProbabilisticCanonicalRidge,
    "cv": partial(CanonicalRidgeCV, k1s=[1.0, 30.0], k2s=[1.0], cv=3),
    "selective": partial(SparseCCA, n_nonzero_x=4, n_nonzero_y=3, n_init=10),
    "multiview": partial(MultiviewCCA, views={"even": slice(0, None, 2), "odd": slice(1, None, 2)}),
    "preconditioned": partial(StochasticRiemannianCCA, random_state=0),
    "rsg+": partial(StochasticRiemannianCCA, solver="rsg+", tol=1e-2, random_state=0),
    "online": _coder,
    "gradient": partial(_coder, solver="gradient"),
}
if find_spec("torch"):
    from skcca.nn import DeepCCA

    MAKERS["deep"] = partial(
        DeepCCA, layer_sizes=(16, 8), batch_size=50, n_iter_no_change=1, tol=1.0, random_state=0
    )

ALL = list(MAKERS)
EXACT = ["ridge", "iterative", "probabilistic", "cv"]
STOCHASTIC = ["preconditioned", "rsg+"]
LINEAR = [*EXACT, *STOCHASTIC, "selective"]
#: These only keep a summary of the rows.
SUMMARISED = [*EXACT, "selective", "multiview"]
CODERS = ["online", "gradient"]
PAIRED = [name for name in ALL if name not in (*CODERS, "multiview")]
STREAMING = [name for name in ALL if name != "cv"]
#: These reach the optimum of their objective in fit.
CONVERGENT = [*EXACT, "preconditioned"]
#: The papers' own solvers and the network take many times as long as the others.
SLOW = ["rsg+", "gradient", "deep"]


def make(name, n_components=2, *, k=None, **params):
    """Build an estimator. ``k`` sets both of its ridges."""
    if k is not None and name == "multiview":
        params |= {"ridge": k}
    elif k is not None:
        params |= {"k1s": [k], "k2s": [k]} if name == "cv" else {"k1": k, "k2": k}
    return MAKERS[name](n_components, **params)


def each(names):
    cases = [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in names]
    return pytest.mark.parametrize("name", cases)
