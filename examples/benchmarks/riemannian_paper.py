"""The benchmark of Meng, Chakraborty and Singh (2021): one pass in batches of 100.

Prints the final PCC and time, and writes pcc_<data set>.png and run_time.png. Each method's
step size is the best of its grid for k = 2 on the first 5,000 rows. cca-zoo and
scikit-learn cannot stream, so each of their points is a new fit on the rows so far.
"""

import argparse
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from _baselines import AdaptiveManifoldCCA, MatrixStochasticGradient
from _common import Reference, report, seconds, stream
from cca_zoo.stochastic import StochasticCCAEY
from sklearn.cross_decomposition import CCA

from skcca import CanonicalRidge, StochasticRiemannianCCA
from skcca.datasets import fetch_mediamill, fetch_split_images, make_paired_views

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


def ours(solver):
    return streamed(
        lambda k, step: StochasticRiemannianCCA(k, solver=solver, step_size=step, random_state=0)
    )


def fit_cca_zoo(k, step, X, y):
    model = StochasticCCAEY(k, learning_rate=step, batch_size=100, max_iter=1, random_state=0)
    return model.fit([X, y]).weights_


def fit_scikit_learn(k, _, X, y):
    model = CCA(k, scale=False).fit(X, y)
    return model.x_rotations_, model.y_rotations_


METHODS = {
    "preconditioned": (ours("preconditioned"), (0.3, 1.0, 1.5)),
    "rsg+": (ours("rsg+"), (0.1, 0.3, 1.0, 3.0)),
    "CanonicalRidge": (streamed(lambda k, _: CanonicalRidge(k, k1=0, k2=0)), (None,)),
    "cca-zoo": (refitted(fit_cca_zoo), (0.05, 0.1, 0.2, 0.5, 1.0)),
    "scikit-learn": (refitted(fit_scikit_learn), (None,)),
    "MSG": (streamed(MatrixStochasticGradient), (0.1, 0.3, 1.0, 3.0, 10.0)),
    "Yger et al.": (streamed(AdaptiveManifoldCCA), (0.01, 0.03, 0.1, 0.3, 1.0)),
}


def tuned_step(run, steps, X, y, reference):
    def pcc(step):
        try:
            with np.errstate(all="ignore"):
                return reference.pcc(*next(run(2, step, X, y, [TUNING_ROWS]))[0])
        except (ValueError, np.linalg.LinAlgError):  # this step diverges
            return 0.0

    return max(steps, key=pcc) if len(steps) > 1 else steps[0]


def compare(name, max_rows):
    X, y = fetch_mediamill() if name == "mediamill" else fetch_split_images(name)
    reference = Reference(X, y)
    figure, axes = plt.subplots(2, 3, figsize=(10, 6), sharey=True, layout="constrained")
    report(f"\n{name}", "step", *(f"{what} k={k}" for k in KS for what in ("PCC", "s")))
    for method, (run, steps) in METHODS.items():
        last = min(len(X), max_rows if method in ("MSG", "scikit-learn") else len(X))
        stops = [n for n in (1000, 2000, 5000, 10_000, 20_000) if n < last] + [last]
        step, finals = tuned_step(run, steps, X, y, reference), []
        for k, column in zip(KS, axes.T, strict=True):
            weights, times = zip(*run(k, step, X, y, stops), strict=True)
            pccs = [reference.pcc(*pair) for pair in weights]
            for ax, position, label in zip(
                column, (stops, times), ("Rows", "Seconds"), strict=True
            ):
                ax.semilogx(position, pccs, ".-", label=method)
                ax.set(xlabel=label, title=f"k = {k}", ylim=(0.5, 1.01))
            finals += [pccs[-1], times[-1]]
        report(f"{method}, {last:,} rows", step or "", *finals)
    for ax in axes[:, 0]:
        ax.set_ylabel("PCC")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    figure.savefig(f"pcc_{name}.png", dpi=90)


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
    names = ["mnist", "fashion_mnist", "cifar10", "mediamill"]
    parser.add_argument("--data", nargs="*", choices=names, default=names[:2])
    parser.add_argument("--max-rows", type=int, default=10_000, help="for MSG and scikit-learn")
    arguments = parser.parse_args()
    for name in arguments.data:
        compare(name, arguments.max_rows)
    run_time()
