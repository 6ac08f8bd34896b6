"""Genes and lipids for the two omics examples."""

import os
from pathlib import Path

import numpy as np
import pandas as pd


def load_genes_and_lipids():
    """Return the nutrimouse study (Martin et al., 2007), or a simulation of its shape.

    The study is read from nutrimouse_{gene,lipid,genotype}.csv in the folder that
    SKCCA_DATA names.
    """
    folder = Path(os.environ.get("SKCCA_DATA", ""))
    paths = [folder / f"nutrimouse_{name}.csv" for name in ("gene", "lipid", "genotype")]
    if all(path.is_file() for path in paths):
        print("Data: nutrimouse")
        genes, lipids, genotype = map(pd.read_csv, paths)
        return genes, lipids, genotype["genotype"]

    print("Data: simulated, as the nutrimouse files are not in SKCCA_DATA")
    rng, genotype = np.random.default_rng(0), np.repeat(["wt", "ppar"], 20)
    causes = np.column_stack([np.where(genotype == "wt", 1, -1), 0.7 * rng.standard_normal(40)])
    genes, lipids = (
        pd.DataFrame(causes @ rng.normal(0, 0.6, (2, width)) + rng.standard_normal((40, width)))
        for width in (120, 21)
    )
    return genes.add_prefix("gene "), lipids.add_prefix("lipid "), pd.Series(genotype)
