"""StochasticRiemannianCCA with default settings: one pass of partial_fit in batches of 100."""

import time
import warnings
from itertools import islice, product
from unittest import mock

import numpy as np
from _common import Reference, compare_times, peak_megabytes, report, run_sections, seconds, stream
from scipy import ndimage, sparse
from sklearn.datasets import load_sample_images
from sklearn.decomposition import PCA
from wide import captions

from skcca import CanonicalRidge, StochasticRiemannianCCA
from skcca._stochastic import rsg
from skcca.datasets import fetch_split_images, stream_paired_views
from skcca.metrics import retrieval_recall

SEEDS = (0, 1, 2)


def pccs(X, y, k, passes=1, classes=None, **params):
    """PCC measures plain CCA, so these models have no ridge."""
    reference, values = Reference(X, y if classes is None else np.eye(len(classes))[y]), []
    for seed in SEEDS:
        model = StochasticRiemannianCCA(k, k1=0, k2=0, random_state=seed, **params)
        for _ in range(passes):
            stream(model, X, y, classes=classes)
        values.append(reference.of_model(model))
    return values


def accuracy():
    """PCC for three seeds"""
    for name in ("mnist", "fashion_mnist"):
        X, y = fetch_split_images(name)
        for k in (1, 2, 4):
            report(f"{name}, k = {k}", *pccs(X, y, k))


def ridges():
    """the sum of correlations on 10,000 held-out images, with the default ridges and with none"""
    report("", "default", "none")
    for name, k in product(("mnist", "fashion_mnist"), (4, 32)):
        X, y = fetch_split_images(name)
        models = (StochasticRiemannianCCA(k, k1=r, k2=r, random_state=0) for r in ("auto", 0))
        fits = (stream(model, X[:50_000], y[:50_000]) for model in models)
        report(f"{name}, k = {k}", *(fit.score(X[50_000:], y[50_000:]) for fit in fits))


def subspaces():
    """RSG+ by the weight of its PCA gradient, and CCA within PLS's and PCA's subspaces: PCC"""
    ks = 1, 2, 4
    for name in ("mnist", "fashion_mnist"):
        X, y = fetch_split_images(name)
        reference = Reference(X, y)
        left, _, right = np.linalg.svd(reference.xy)
        principal = [np.linalg.eigh(own)[1][:, ::-1] for own in (reference.xx, reference.yy)]
        report(f"{name}; k", *ks)
        for label, (U, V) in {"PLS": (left, right.T), "PCA": principal}.items():
            report(label, *(reference.pcc(U[:, :k], V[:, :k]) for k in ks))
        for weight in (0.0, 0.1, 1.0):
            models = (
                StochasticRiemannianCCA(k, k1=0, k2=0, solver="rsg+", random_state=0) for k in ks
            )
            with mock.patch.object(rsg, "_PCA_WEIGHT", weight):
                values = [reference.of_model(stream(model, X, y)) for model in models]
            report(f"rsg+, PCA weight {weight:g}", *values)


def hard_cases():
    """PCC for three seeds"""
    for name in ("mnist", "fashion_mnist"):
        X, y, labels = fetch_split_images(name, return_labels=True)
        units = 10 ** np.random.default_rng(0).uniform(-4, 4, (2, X.shape[1]))
        order = np.argsort(labels, kind="stable")
        report(f"{name}, columns rescaled, k = 4", *pccs(X * units[0], y * units[1], 4))
        report(f"{name}, labels, k = 8", *pccs(np.hstack([X, y]), labels, 8, classes=range(10)))
        report(f"{name}, sorted by class, k = 4", *pccs(X[order], y[order], 4))
        report(f"{name}, k = 16", *pccs(X, y, 16))
        report(f"{name}, k = 32, five passes", *pccs(X, y, 32, passes=5))


def wide_features(kind, images):
    """Return 3,000 or so features of each half of some images: random rectified ones, or pixels."""
    rng, views = np.random.default_rng(0), []
    for half in np.split(images.astype(np.float32) / 255, 2, axis=2):
        n_rows, n_pixels = len(half), half[0].size
        if kind == "rectified":
            pixels = half.reshape(n_rows, -1)
            mix = rng.standard_normal((n_pixels, 3000), np.float32) / n_pixels**0.5
            views.append(((pixels - pixels.mean(axis=0)) / pixels.std() @ mix).clip(0))
        else:
            zoom = [1, *[(3200 / n_pixels) ** 0.5] * 2, 1][: half.ndim]
            views.append(ndimage.zoom(half, zoom, order=1).reshape(n_rows, -1))
    return views


def image_sets(n_rows):
    top, bottom = fetch_split_images("fashion_mnist")
    clothes = np.hstack([top[:n_rows], bottom[:n_rows]]).reshape(-1, 28, 28)
    rng, photographs = np.random.default_rng(0), load_sample_images().images
    corners = rng.integers([2, 395, 608], size=(n_rows, 3))
    patches = np.array([photographs[i][a : a + 32, b : b + 32] for i, a, b in corners])
    return {"Fashion-MNIST": 255 * clothes / clothes.max(), "Photographs": patches}


def pca_recipe(X, y):
    """Take 512 principal components of each view's first rows, and stream exact CCA on those."""
    steps = [PCA(512, random_state=0).fit(view[:2000]) for view in (X, y)]
    model = CanonicalRidge(32, k1=1, k2=1)
    stream(model, steps[0].transform(X), steps[1].transform(y), 500).x_weights_  # noqa: B018
    return lambda a, b: model.score(steps[0].transform(a), steps[1].transform(b))


def one_pass(X, y):
    model = stream(StochasticRiemannianCCA(32, random_state=0), X, y, 500)
    model.x_weights_  # noqa: B018
    return model.score


def images():
    """20,000 rows of wide features, k = 32: the held-out sum, and seconds over the PCA recipe's"""
    fits = {"PCA": pca_recipe, "one pass": one_pass}
    fits["fit"] = lambda X, y: StochasticRiemannianCCA(32, random_state=0).fit(X, y).score
    fits["exact"] = lambda X, y: CanonicalRidge(32).fit(X, y).score
    report("", *fits, *list(fits)[1:])
    for (name, pictures), kind in product(image_sets(24_000).items(), ("rectified", "enlarged")):
        (X, y), scores, times = wide_features(kind, pictures), [], []
        for fit in fits.values():
            began = time.perf_counter()
            score = fit(X[:20_000], y[:20_000])
            times.append(time.perf_counter() - began)
            scores.append(score(X[20_000:], y[20_000:]))
        report(f"{name}, {kind}", *scores, *np.divide(times[1:], times[0]))


def sentences():
    """29,000 sentence pairs, k = 64, k1 = k2 = 1"""
    (X, y), test = captions()

    def make(seed=0):
        return StochasticRiemannianCCA(64, k1=1, k2=1, random_state=seed)

    compare_times({
        "one pass": lambda: stream(make(), X, y).x_weights_,
        "fit": lambda: make().fit(X, y),
    }, repeats=5)  # fmt: skip
    report("", "reported", "test sum", "recall@1", "passes")
    models = {f"one pass, seed {seed}": stream(make(seed), X, y) for seed in SEEDS}
    for name, model in (models | {"fit": make().fit(X, y)}).items():
        recall = retrieval_recall(*model.transform(*test), 1)
        passes = model.n_iter_ if name == "fit" else 1
        report(name, model.canonical_correlations_.sum(), model.score(*test), recall, passes)


def step_sizes():
    """k = 4, the lowest PCC of three seeds"""
    steps = (0.1, 0.3, 0.5, 1, 2, 4, 10)
    report("step_size", *steps)
    X, y = fetch_split_images()
    report("mnist", *(min(pccs(X, y, 4, step_size=step)) for step in steps))


def planted(width, seed=0):
    return stream_paired_views(None, width, width, kind="planted", random_state=seed)


def learn(batches, n_rows, model=None):
    """Return the model, and the seconds spent in it rather than on making rows."""
    model, spent = model or StochasticRiemannianCCA(4, random_state=0), 0.0
    for X, y in islice(batches, n_rows // 100):
        began = time.perf_counter()
        model.partial_fit(X, y)
        spent += time.perf_counter() - began
    return model, spent


def held_out(model, batches, n_rows):
    pairs = (model.transform(X, y) for X, y in islice(batches, n_rows // 100))
    a, b = map(np.vstack, zip(*pairs, strict=True))
    return np.diag(np.corrcoef(a.T, b.T), a.shape[1])


def wide():
    """planted stream of 20,000 rows and 20,000 columns a view; the optimum is 3.0"""
    warnings.filterwarnings("ignore", "The high training correlations")
    for seed in SEEDS:
        batches, model = planted(20_000, seed), StochasticRiemannianCCA(4, random_state=seed)
        peak = peak_megabytes(lambda b=batches, m=model: learn(b, 20_000, m)[0].x_weights_)
        report(f"seed {seed}: held-out sum, peak MB", held_out(model, batches, 4000).sum(), peak)


def scaling():
    """planted stream: best seconds of three, and peak MB"""
    for n_rows, width in ((20_000, 2000), (200_000, 2000), (20_000, 20_000)):
        batches = list(islice(planted(width), 20))
        spent = min(learn(iter(batches * n_rows), n_rows)[1] for _ in range(3))
        peak = peak_megabytes(lambda b=batches, n=n_rows: learn((b[i % 20] for i in range(n)), n))
        report(f"{n_rows:,} rows, {width:,} columns", spent, peak)


def crossover():
    """planted stream, k = 4: seconds, with the final reading"""
    report("", "exact", "one pass")
    for n_rows, width in product((20_000, 100_000), (250, 500, 1000, 2000)):
        times = []
        for model in (CanonicalRidge(4), StochasticRiemannianCCA(4, random_state=0)):
            spent = learn(planted(width), n_rows, model)[1]
            times.append(spent + seconds(lambda model=model: model.x_weights_))
        report(f"{n_rows:,} rows, {width:,} columns", *times)


def hashed():
    """two sparse views of 2**18 columns with 50 tokens a row, drawn from 8 topics"""
    warnings.filterwarnings("ignore", "The high training correlations")
    rng = np.random.default_rng(0)
    vocabularies = rng.integers(2**18, size=(2, 8, 300))

    def batches():
        while True:
            topics = rng.integers(8, size=(100, 1))
            tokens = vocabularies[:, topics, rng.integers(300, size=(100, 50))]
            tokens[..., 10:] = rng.integers(2**18, size=(2, 100, 40))
            rows = np.arange(100).repeat(50)
            yield [
                sparse.csr_array((np.ones(5000), (rows, t.ravel())), (100, 2**18)) for t in tokens
            ]

    model = StochasticRiemannianCCA(4, random_state=0)
    peak = peak_megabytes(lambda: learn(batches(), 50_000, model)[0].x_weights_)
    report("50,000 rows: held-out sum of 4, peak MB", held_out(model, batches(), 4000).sum(), peak)


def convergence():
    """planted stream of 200 columns a view, against a reference from 400,000 other rows"""
    batches = planted(200)
    reference = Reference(*map(np.vstack, zip(*islice(batches, 4000), strict=True)))
    model = StochasticRiemannianCCA(4, random_state=0)
    report("rows", "gap", "gap x rows", "max error")
    for n_rows in (10_000, 20_000, 40_000, 80_000, 160_000):
        learn(batches, n_rows - getattr(model, "n_samples_seen_", 0), model)
        U, V = model.x_weights_, model.y_weights_
        variances = np.diag(U.T @ reference.xx @ U) * np.diag(V.T @ reference.yy @ V)
        true = np.diag(U.T @ reference.xy @ V) / np.sqrt(variances)
        gap = reference.exact[:4].sum() - reference.correlations(U, V).sum()
        report(f"{n_rows:,}", gap, gap * n_rows, abs(model.canonical_correlations_ - true).max())
    for width in (200, 400, 1000):
        for seed in SEEDS:
            batches = planted(width, seed)
            model = learn(batches, 50 * width)[0]
            error = abs(model.canonical_correlations_ - held_out(model, batches, 50_000)).max()
            report(f"50 rows a column, {width} columns, seed {seed}", "", "", error)


if __name__ == "__main__":
    sections = accuracy, ridges, subspaces, hard_cases, step_sizes, images, sentences, wide, scaling
    run_sections(__doc__, *sections, crossover, hashed, convergence)
