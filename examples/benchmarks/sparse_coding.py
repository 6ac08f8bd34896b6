"""SparseCovarianceCoder on cluttered digits: accuracy and speed."""

from functools import partial
from unittest import mock

import numpy as np
from _common import compare_times, peak_megabytes, report, run_sections, seconds, stream
from scipy import linalg, ndimage
from sklearn.base import clone
from sklearn.decomposition import MiniBatchDictionaryLearning, sparse_encode
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcca import SparseCovarianceCoder
from skcca._sparse_coder import noise
from skcca.datasets import make_cluttered_digits

SEEDS, SIZES = (0, 1, 2), (32, 128)


def classifier():
    return make_pipeline(StandardScaler(), LogisticRegression(C=0.05, max_iter=300))


def accuracy(features, training, test):
    """Return the test accuracy of the standard classifier on a fitted transformer's output."""
    fitted = classifier().fit(features.transform(training[0]), training[1])
    return fitted.score(features.transform(test[0]), test[1])


def load(clutter=2.0, unit=1):
    parts = (make_cluttered_digits(subset=name, clutter=clutter) for name in ("train", "test"))
    return [(X * unit, y) for X, y in parts]


def defaults():
    """test accuracy for three seeds"""
    for size in SIZES:
        mixed = np.geomspace(1e-4, 1e4, 784)
        for name, unit, seeds in (("as given", 1, SEEDS), ("in mixed units", mixed, SEEDS[:1])):
            training, test = load(unit=unit)
            coders = (SparseCovarianceCoder(size, random_state=s).fit(*training) for s in seeds)
            report(f"{size} atoms, {name}", *(accuracy(c, training, test) for c in coders))


def streamed():
    """test accuracy after three passes of partial_fit in batches of 256"""
    training, test = load()
    for size in SIZES:
        coders = [SparseCovarianceCoder(size, random_state=seed) for seed in SEEDS]
        for coder in coders * 3:
            stream(coder, *training, 256)
        report(f"{size} atoms", *(accuracy(coder, training, test) for coder in coders))


def tuned():
    """test accuracy with parameters that GridSearchCV chose on training rows"""
    training, test = load()
    n = len(training[0])
    grid = {"k1": [0.15 * n, "auto"], "k2": [0.015 * n, "auto"], "transform_alpha": [0.5, 0.8]}
    grid = {f"sparsecovariancecoder__{name}": values for name, values in grid.items()}
    for size in SIZES:
        pipeline = make_pipeline(SparseCovarianceCoder(size, random_state=0), classifier())
        search = GridSearchCV(
            pipeline, grid, cv=ShuffleSplit(1, test_size=0.2, random_state=0), n_jobs=2
        )
        report(f"{size} atoms", search.fit(*training).score(*test))
        print(search.best_params_)


def speed():
    """128 atoms: coding 5,000 rows, and one training pass over 20,000"""
    (X, y), (X_test, _) = load()
    coder = stream(SparseCovarianceCoder(128, random_state=0), X, y, 256)
    whiten = linalg.inv(linalg.cholesky(coder.x_noise_covariance_))
    rows, atoms = (X_test - coder.x_mean_) @ whiten, coder.x_components_ @ whiten
    lengths, alpha = linalg.norm(atoms, axis=1), coder.transform_alpha
    atoms /= lengths[:, None]

    def peer():
        return sparse_encode(rows, atoms, algorithm="lasso_cd", alpha=alpha, positive=True)

    compare_times({"transform": lambda: coder.transform(X_test), "sparse_encode": peer}, 5)
    ours, theirs = (
        ((rows - codes @ atoms) ** 2).sum(axis=1) / 2 + alpha * codes.sum(axis=1)
        for codes in (coder.transform(X_test) * lengths, peer())
    )
    report("largest excess of a row's objective", np.max(ours - theirs))
    other = MiniBatchDictionaryLearning(
        128, fit_algorithm="cd", positive_code=True, max_iter=1, tol=0, max_no_improvement=None
    )
    compare_times({
        "MiniBatchDictionaryLearning": lambda: other.fit(X - X.mean(axis=0)),
        "partial_fit in batches of 256": lambda: stream(SparseCovarianceCoder(128), X, y, 256),
        "the same with batch_size=2048": lambda: stream(
            SparseCovarianceCoder(128, batch_size=2048), X, y, 256
        ),
        "the paper's solver": lambda: stream(
            SparseCovarianceCoder(128, solver="gradient"), X, y, 256
        ),
    }, 3)  # fmt: skip


def enlarged():
    rng, parts = np.random.default_rng(0), []
    for (X, y), count in zip(load(), (6000, 2000), strict=True):
        large = ndimage.zoom(X[:count].reshape(-1, 28, 28), (1, 55 / 28, 55 / 28), order=1)
        parts.append((rng.normal(large.reshape(count, -1), 0.05), y[:count]))
    return parts


def wide():
    """one pass over 6,000 cluttered digits that are enlarged to 3,025 pixels, by form of noise"""
    training, test = enlarged()
    report("", "predict", "features", "seconds", "peak MB")
    forms = [("full", 0), *(("low_rank", rank) for rank in (64, 128, 256, 512)), ("diagonal", 0)]
    for form, rank in forms:
        coder = SparseCovarianceCoder(noise=form, random_state=0, target_type="labels")

        def run(coder=coder):
            return coder.partial_fit(*training).predict(test[0])

        with mock.patch.object(noise, "RANK", rank):
            peak, taken = peak_megabytes(partial(run, clone(coder))), seconds(run)
            right = np.mean(coder.predict(test[0]) == test[1])
            report(f"{form} {rank or ''}", right, accuracy(coder, training, test), taken, peak)


def few_rows():
    """accuracy of fit on a few of those, by rank; and of streaming all 6,000 after the default"""
    (X, y), test = enlarged()

    def fits(n_rows, rank, n_seeds):
        with mock.patch.object(noise, "RANK", rank):
            return [
                SparseCovarianceCoder(random_state=s, target_type="labels").fit(
                    X[s::6][:n_rows], y[s::6][:n_rows]
                )
                for s in range(n_seeds)
            ]

    def right(coders):
        return np.mean([coder.predict(test[0]) == test[1] for coder in coders])

    report("rows", "a quarter", "half", "all", "streamed")
    for n_rows in (60, 120, 256):
        by_rank = (right(fits(n_rows, n_rows // parts, 6)) for parts in (4, 2, 1))
        later = (coder.partial_fit(X, y) for coder in fits(n_rows, noise.RANK, 2))
        report(str(n_rows), *by_rank, right(later))


def wide_floor():
    """R2 of the codes for 400 rows of 1,600 columns, by X's least ridge in total variances"""
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((1400, 3))
    X = factors @ rng.normal(0, 0.3, (3, 1600)) + rng.standard_normal((1400, 1600))
    y = factors + 0.5 * rng.standard_normal(factors.shape)
    report("", "fit", "stream")
    for ridge in (0.0, 0.3, 1.0, 3.0, 10.0):
        with mock.patch("skcca._sparse_coder.state._WIDE_RIDGE", ridge):
            whole = SparseCovarianceCoder(8, random_state=0).fit(X[:400], y[:400])
            batches = stream(SparseCovarianceCoder(8, random_state=0), X[:400], y[:400])
            report(str(ridge), *(model.score(X[400:], y[400:]) for model in (whole, batches)))


if __name__ == "__main__":
    run_sections(__doc__, defaults, streamed, tuned, speed, wide, few_rows, wide_floor)
