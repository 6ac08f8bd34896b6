"""The sparse covariance coding paper's study, on clean and on cluttered digits.

The baselines are tuned on the last 4,000 of the 20,000 training rows, then refitted on all of
them for each seed. SCC keeps its defaults, with at most four passes.
"""

import warnings
from unittest import mock

import matplotlib.pyplot as plt
import numpy as np
from _common import report, run_sections
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.decomposition import PCA, MiniBatchDictionaryLearning
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sparse_coding import SEEDS, SIZES, accuracy, load

from skcca import CanonicalRidge, SparseCovarianceCoder
from skcca._sparse_coder.solvers import GradientSolver
from skcca._sparse_coder.step import SOLVERS
from skcca.plot import AtomsDisplay


def baseline_methods():
    """Return each method's estimator and grid. Ten labels allow nine linear components."""
    found = {
        "raw pixels (784)": (FunctionTransformer(), {}),
        "PLS (9)": (CanonicalRidge(9, k1=np.inf, k2=np.inf), {}),
        "CCA (9)": (CanonicalRidge(9, k1=0, k2=0), {}),
        "canonical ridge (9)": (CanonicalRidge(9, k2=1), {"k1": np.logspace(1, 5, 9)}),
    }
    for size in SIZES:
        dictionary = MiniBatchDictionaryLearning(
            size, fit_algorithm="cd", transform_algorithm="lasso_cd", max_iter=2, random_state=0
        )
        settings = ParameterGrid({"alpha": [0.1, 0.3, 1.0], "positive_code": [True, False]})
        found[f"PCA ({size})"] = PCA(size, svd_solver="covariance_eigh"), {}
        found[f"unsupervised sparse coding ({size})"] = (
            make_pipeline(StandardScaler(with_std=False), dictionary),
            [{f"minibatchdictionarylearning__{k}": [v] for k, v in s.items()} for s in settings],
        )
    return found


def coder_methods():
    variants = {
        "gradient": {"solver": "gradient"},
        "online, no label contrast": {"label_contrast": False},
        "online": {},
    }
    return {
        f"SCC, {name} ({size})": (SparseCovarianceCoder(size, max_iter=4, **params), {})
        for size in SIZES
        for name, params in variants.items()
    }


def evaluate(estimator, params, training, test):
    warnings.simplefilter("ignore", ConvergenceWarning)
    return accuracy(clone(estimator).set_params(**params).fit(*training), training, test)


def study(methods, clutter):
    training, test = load(clutter)
    inner = [part[:16_000] for part in training], [part[16_000:] for part in training]
    for name, (estimator, grid) in methods.items():
        candidates = list(ParameterGrid(grid))
        if len(candidates) > 1:
            scores = Parallel(2)(delayed(evaluate)(estimator, c, *inner) for c in candidates)
            candidates = [candidates[np.argmax(scores)]]
        seeded = [key for key in estimator.get_params() if key.endswith("random_state")]
        runs = [candidates[0] | dict.fromkeys(seeded, s) for s in SEEDS[: 3 if seeded else 1]]
        scores = Parallel(2)(delayed(evaluate)(estimator, run, training, test) for run in runs)
        chosen = ", ".join(f"{k.split('__')[-1]}={v:g}" for k, v in candidates[0].items())
        report(name, np.mean(scores), min(scores), max(scores), chosen)


def baselines():
    """test accuracy over three seeds, cluttered and then clean: mean, lowest, highest"""
    for clutter in (2.0, 0.0):
        study(baseline_methods(), clutter)


def coders():
    """test accuracy over three seeds, cluttered and then clean: mean, lowest, highest"""
    for clutter in (2.0, 0.0):
        study(coder_methods(), clutter)


def idle():
    """the paper's solver with 128 atoms: share of idle atoms, and test accuracy"""
    training, test = load()
    for floor, step in ((0.5, 0.25), (0.5, 2.0), (1.0, 0.25), (1.0, 2.0)):
        coder = SparseCovarianceCoder(128, solver="gradient", max_iter=2, random_state=0)
        with mock.patch.dict(SOLVERS, gradient=GradientSolver(floor, step)):
            coder.fit(*training)
        use = np.mean(coder.encode_pairs(*test) ** 2, axis=0)
        label = f"floor {floor} k/n, noise step {step}"
        report(label, np.mean(use < 0.02), accuracy(coder, training, test))


def atoms():
    """writes atoms.png: 20 atoms of cluttered digits for each k1 and k2"""
    training, test = load()
    figure, axes = plt.subplots(3, 3, figsize=(9, 8), layout="constrained")
    for row, k1 in zip(axes, (0.004, 0.4, 4.0), strict=True):
        for ax, k2 in zip(row, (0.0005, 0.005, 0.5), strict=True):
            n = len(training[0])
            coder = SparseCovarianceCoder(20, k1=k1 * n, k2=k2 * n, max_iter=10, random_state=0)
            AtomsDisplay.from_estimator(coder.fit(*training), n_columns=5, ax=ax)
            score = accuracy(coder, training, test)
            ax.set_title(f"k1/n = {k1:g}, k2/n = {k2:g}: {score:.3f}", fontsize="medium")
    figure.savefig("atoms.png", dpi=90)


if __name__ == "__main__":
    run_sections(__doc__, baselines, coders, idle, atoms)
