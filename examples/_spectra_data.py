"""Spectra for the calibration example, from the folder that SKCCA_DATA names or else generated."""

import os
from pathlib import Path

import numpy as np


def load_spectra():
    """Return wavelengths, 80 samples' spectra on two instruments, and their protein in percent.

    The corn samples (Cargill, through Eigenvector Research) are read from laboratory.npz.
    """
    wavelengths = np.arange(1100, 2500, 2)
    path = Path(os.environ.get("SKCCA_DATA", "")) / "laboratory.npz"
    if path.is_file():
        print("Data: corn")
        with np.load(path) as data:
            return wavelengths, data["corn_X"], data["corn_X_mp5"], data["corn_y"][:, 2]

    print("Data: generated spectra, as laboratory.npz is not in SKCCA_DATA")
    rng = np.random.default_rng(0)
    amounts, peaks = rng.normal(8, 0.5, (80, 8)), rng.uniform(1200, 2400, (8, 3, 1))

    def measured(shift, gain):
        bands = np.exp(-0.5 * ((wavelengths + shift - peaks) / 60) ** 2).sum(axis=1)
        return gain * amounts @ bands / 50 + rng.normal(0, 2e-4, (80, 700))

    return wavelengths, measured(0, 1), measured(6, 0.9), amounts[:, 0] + rng.normal(0, 0.05, 80)
