"""The benchmark of Meng, Chakraborty and Singh (2021): one pass in batches of 100.

Prints the final PCC and time, and writes pcc_<data set>.png and run_time.png. Each method's
step size is the best of its grid on the first 5,000 rows, over all k; a star marks one at the edge
of its grid. cca-zoo and scikit-learn cannot stream, so each of their points is a new fit on the
rows so far. Two wide tasks follow, on which the methods are judged on held-out rows.
"""

import argparse
import warnings
from contextlib import suppress
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from _baselines import AdaptiveManifoldCCA, MatrixStochasticGradient
from _common import Reference, report, seconds, stream
from cca_zoo.stochastic import StochasticCCAEY
from scipy import sparse
from sklearn.cross_decomposition import CCA
from wide import captions

from skcca import CanonicalRidge, StochasticRiemannianCCA
from skcca.datasets import fetch_mediamill, fetch_split_images, make_paired_views
from skcca.metrics import canonical_correlations

KS, TUNING_ROWS = (1, 2, 4), 5000


def streamed(make):
    """Turn a streaming model into a run, which yields weights and total seconds at each stop."""

    def run(k, step, X, y, stops):
        model, spent, weights = make(k, step), 0.0, []
        read = getattr(model, "weights", lambda: (model.x_weights_, model.y_weights_))
        for start, stop in zip([0, *stops], stops, strict=False):
            spent += seconds(partial(stream, model, X[start:stop], y[start:stop]))
            reading = seconds(lambda: weights.append(read()))
            yield weights.pop(), spent + reading

    return run


def refitted(fit):
    def run(k, step, X, y, stops):
        weights = []
        for stop in stops:
            spent = seconds(lambda n=stop: weights.append(fit(k, step, X[:n], y[:n])))
            yield weights.pop(), spent

    return run


def ours(solver, **options):
    options = {"k1": 0, "k2": 0} | options  # plain CCA, as in the paper and the baselines
    model = partial(StochasticRiemannianCCA, solver=solver, random_state=0, **options)
    return streamed(lambda k, step: model(k, step_size=step))


def fit_cca_zoo(k, step, X, y):
    model = StochasticCCAEY(k, learning_rate=step, batch_size=100, max_iter=1, random_state=0)
    return model.fit([v.toarray() if sparse.issparse(v) else v for v in (X, y)]).weights_


def fit_scikit_learn(k, _, X, y):
    model = CCA(k, scale=False).fit(X, y)
    return model.x_rotations_, model.y_rotations_


METHODS = {
    "preconditioned": (ours("preconditioned"), (0.03, 0.1, 0.3, 1.0, 3.0)),
    "rsg+": (ours("rsg+"), (0.1, 0.3, 1.0, 3.0, 10.0)),
    "CanonicalRidge": (streamed(lambda k, _: CanonicalRidge(k, k1=0, k2=0)), (None,)),
    "cca-zoo": (
        refitted(fit_cca_zoo),
        (0.002, 0.005, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 3.0, 10.0, 30.0, 100.0),
    ),
    "scikit-learn": (refitted(fit_scikit_learn), (None,)),
    "MSG": (streamed(MatrixStochasticGradient), (1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1)),
    "Yger et al.": (streamed(AdaptiveManifoldCCA), (0.1, 0.3, 1.0, 3.0, 10.0, 30.0)),
}


def measured(run, measure, *arguments):
    """Yield a measure and the seconds at each stop, until the run ends or diverges."""
    with warnings.catch_warnings(action="ignore"), suppress(ValueError, FloatingPointError):
        for weights, spent in run(*arguments):  # LinAlgError is a ValueError
            if not (all(np.isfinite(own).all() for own in weights) and any(map(np.any, weights))):
                return
            yield measure(*weights), spent


def tuned_step(run, steps, X, y, measure, ks=KS, n_rows=TUNING_ROWS):
    """Return the best step on the first rows, and its label."""
    if len(steps) == 1:
        return steps[0], ""
    found = [
        sum(value for k in ks for value, _ in measured(run, measure, k, step, X, y, [n_rows]))
        for step in steps
    ]
    best = int(np.argmax(found))
    return steps[best], f"{steps[best]:g}" + "*" * (best in (0, len(steps) - 1))


def compare(name, max_rows):
    X, y = fetch_mediamill() if name == "mediamill" else fetch_split_images(name)
    reference = Reference(X, y)
    figure, axes = plt.subplots(2, 3, figsize=(10, 6), sharey=True, layout="constrained")
    report(f"\n{name}", "step", *(f"{what} k={k}" for k in KS for what in ("PCC", "s")))
    for method, (run, steps) in METHODS.items():
        last = min(len(X), max_rows if method in ("MSG", "scikit-learn") else len(X))
        stops = [n for n in (1000, 2000, 5000, 10_000, 20_000) if n < last] + [last]
        (step, shown), finals = tuned_step(run, steps, X, y, reference.pcc), []
        for k, column in zip(KS, axes.T, strict=True):
            points = list(measured(run, reference.pcc, k, step, X, y, stops))
            pccs, times = np.reshape(points, (-1, 2)).T
            for ax, position, label in zip(
                column, (stops[: len(points)], times), ("Rows", "Seconds"), strict=True
            ):
                ax.semilogx(position, pccs, ".-", label=method)
                ax.set(xlabel=label, title=f"k = {k}", ylim=(0.5, 1.01))
            finals += points[-1] if len(points) == len(stops) else ("diverged", "")
        report(f"{method}, {last:,} rows", shown, *finals)
    for ax in axes[:, 0]:
        ax.set_ylabel("PCC")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    figure.savefig(f"pcc_{name}.png", dpi=90)


def compare_wide(name, train, test, ridge, ridges):
    """Judge k = 4 by the held-out sum of correlations.

    Settings are tried on all the training rows but the last 1,000, which judge them. On a short
    stream a slow method finds only noise, whatever its step.
    """

    def summed(X, y):
        return lambda U, V: canonical_correlations(X @ U, y @ V).sum()

    options = {"k1": ridge, "k2": ridge}
    methods = {
        "preconditioned": (ours("preconditioned", **options), (0.1, 0.3, 1.0, 3.0, 10.0)),
        "rsg+": (ours("rsg+", **options), (*METHODS["rsg+"][1], 30.0, 100.0)),
        "CanonicalRidge": (streamed(lambda k, own: CanonicalRidge(k, k1=own, k2=own)), ridges),
        "cca-zoo": (METHODS["cca-zoo"][0], (0.02, 0.05, 0.1, 0.2, 0.5, 0.7, 1, 1.5, 2, 3, 10)),
    }
    n_rows, judge = train[0].shape[0], summed(*(view[-1000:] for view in train))
    report(f"\n{name}", "setting", "test sum", "seconds")
    for method, (run, steps) in methods.items():
        step, shown = tuned_step(run, steps, *train, judge, [4], n_rows - 1000)
        points = list(measured(run, summed(*test), 4, step, *train, [n_rows]))
        report(method, shown, *(points[0] if points else ["diverged"]))


def sentences():
    compare_wide("sentence pairs", *captions(), 1.0, (0.01, 0.1, 1.0, 10.0))


def wide_stream():
    X, y = make_paired_views(22_000, 5000, 5000, kind="planted", random_state=0)
    train, test = (X[:20_000], y[:20_000]), (X[20_000:], y[20_000:])
    compare_wide("20,000 rows of 5,000 columns a view", train, test, 0.0, (1e5, 1e6, 1e7))


def run_time():
    """The supplement's Figure 2, on Gaussian views with k = 4."""
    sweeps = {
        "Columns a view (5,000 rows)": {d: (5000, d) for d in (250, 500, 1000, 2000, 4000, 8000)},
        "Rows (500 columns a view)": {n: (n, 500) for n in (5000, 10_000, 20_000, 40_000, 80_000)},
    }
    figure, axes = plt.subplots(1, 2, figsize=(8, 3.3), layout="constrained")
    for ax, (label, shapes) in zip(axes, sweeps.items(), strict=True):
        report(f"\n{label}", *shapes)
        data = [make_paired_views(n, d, d, random_state=0) for n, d in shapes.values()]
        for solver in ("preconditioned", "rsg+"):
            models = ([StochasticRiemannianCCA(4, solver=solver) for _ in range(3)] for _ in data)
            times = [
                min(seconds(partial(stream, model, *views)) for model in repeats)
                for repeats, views in zip(models, data, strict=True)
            ]
            report(solver, *times)
            ax.plot(list(shapes), times, ".-", label=solver)
        ax.set(xlabel=label, ylabel="Seconds")
    axes[0].legend()
    figure.savefig("run_time.png", dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    others = {own.__name__: own for own in (sentences, wide_stream, run_time)}
    names = ["mnist", "fashion_mnist", *others, "cifar10", "mediamill"]
    parser.add_argument("--data", nargs="*", choices=names, default=names[:-2])
    parser.add_argument("--max-rows", type=int, default=10_000, help="for MSG and scikit-learn")
    arguments = parser.parse_args()
    for name in arguments.data:
        others.get(name, partial(compare, name, arguments.max_rows))()
