"""Random shapes, ranks, scales and batch cuts give a finite model or an explained refusal."""

import warnings

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from ..estimators import ALL, CODERS, LINEAR, STREAMING, SUMMARISED, each, make

EXPLAINED_WARNINGS = (
    "n_components=.* is above the rank|The high training|Every code|fit did not"
    "|(What the|The) stream"
)
EXPLAINED_ERRORS = (
    "is constant",
    "are constant",
    "at least 2",
    "above the maximum",
    "been constant",
    "is empty",
)


def awkward_view(rng, n_rows, width):
    rank = rng.integers(1, width + 1)
    view = rng.standard_normal((n_rows, rank)) @ rng.standard_normal((rank, width))
    view *= rng.random((n_rows, width)) < rng.choice([0.1, 1.0, 1.0])
    view *= rng.random(width) < rng.choice([0.6, 1.0])
    view[: rng.choice([0, 0, n_rows // 2])] = 0
    view += rng.choice([0, 0, 1e4])
    view *= 10 ** (rng.uniform(-1, 1, width) * rng.choice([0, 1, 8])) * 10.0 ** rng.integers(-9, 10)
    return sparse.csr_array(view) if rng.random() < 0.25 else view


@each(ALL)
@given(
    seed=st.integers(0, 2**32 - 1),
    n_rows=st.sampled_from([3, 4, 9, 40, 150, 700]),
    widths=st.tuples(st.integers(1, 14), st.integers(1, 14)),
    n_components=st.sampled_from([None, 1, 2, 3]),
    k=st.sampled_from([0.0, 1e-6, 1.0, 1e9]),
    scale=st.booleans(),
)
def test_no_nan_and_no_unexplained_exception(name, seed, n_rows, widths, n_components, k, scale):
    rng = np.random.default_rng(seed)
    X, y = (awkward_view(rng, n_rows, width) for width in widths)
    weights = rng.uniform(0.1, 3, n_rows) if rng.random() < 0.3 else np.ones(n_rows)
    params = {} if name == "deep" else {"k": k}
    params |= {} if name in SUMMARISED else {"max_iter": 3}
    model = make(name, n_components, scale=scale, target_type="continuous", **params)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", EXPLAINED_WARNINGS)
        try:
            if name in STREAMING and rng.random() < 0.6:
                for rows in np.split(np.arange(n_rows), np.unique(rng.integers(1, n_rows, 5))):
                    model.partial_fit(X[rows], y[rows], sample_weight=weights[rows])
            else:
                model.fit(X, y, weights)
            scores = model.transform(X)
        except ValueError as error:
            assert any(phrase in str(error) for phrase in EXPLAINED_ERRORS), error
            return
        outputs = [scores, model.predict(X), model.inverse_transform(scores)]
        if name in LINEAR:
            outputs += [model.transform_y(y), model.x_loadings_, model.canonical_correlations_]
        if name in CODERS:
            outputs += [model.encode_pairs(X, y), model.x_noise_covariance_, model.score(X, y)]
    assert all(np.isfinite(output).all() for output in outputs)
    assert scores.shape == (n_rows, n_components or model.n_components_)
