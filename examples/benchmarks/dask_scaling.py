"""CanonicalRidge on Dask arrays of four times two workers' total memory limit."""

import dask.array as da
import numpy as np
from _common import report, seconds
from distributed import Client, LocalCluster

from skcca import CanonicalRidge

WORKER_BYTES, WIDTH, CHUNK_ROWS = 10**9, 250, 10_000


def main():
    n_rows = 4 * 2 * WORKER_BYTES // (2 * WIDTH * 8)
    rng = da.random.default_rng(0)
    X, noise = (rng.standard_normal((n_rows, WIDTH), chunks=(CHUNK_ROWS, -1)) for _ in range(2))
    y = X * np.linspace(1, 0, WIDTH) + noise
    print(f"{(X.nbytes + y.nbytes) / 1e9:g} GB; each worker may use {WORKER_BYTES / 1e9:g} GB")
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": WORKER_BYTES}
    times = []
    for n_workers in (1, 2):
        cluster = LocalCluster(n_workers=n_workers, threads_per_worker=1, **options)
        with cluster, Client(cluster):
            model = CanonicalRidge(4).fit(X[:50_000], y[:50_000])  # the workers import skcca
            times.append(min(seconds(lambda m=model: m.fit(X, y)) for _ in range(2)))
        report(
            f"{n_workers} worker(s): seconds, first correlation",
            times[-1],
            model.canonical_correlations_[0],
        )
    report("speed-up", times[0] / times[1])


if __name__ == "__main__":
    main()
