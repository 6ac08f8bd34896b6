"""Data for the omics examples, from the folder that SKCCA_DATA names or else simulated."""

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


def load_tumours():
    """Return training and test assays and subtypes of breast tumours, or a simulation of them.

    The study (The Cancer Genome Atlas Network, 2012, as prepared for mixOmics) is read from
    breast_tcga.csv.gz. Columns are named as "mrna:NDRG2", and the test rows lack the proteins.
    """
    path = Path(os.environ.get("SKCCA_DATA", "")) / "breast_tcga.csv.gz"
    if path.is_file():
        print("Data: breast tumours")
        table = pd.read_csv(path)
    else:
        print("Data: simulated, as breast_tcga.csv.gz is not in SKCCA_DATA")
        table = _simulated_tumours()
    train, test = (table[table["part"] == part] for part in ("train", "test"))
    return train.filter(like=":"), test.filter(like=":"), train["subtype"], test["subtype"]


def _simulated_tumours():
    rng = np.random.default_rng(0)
    codes = rng.choice(3, 220, p=[0.3, 0.2, 0.5])
    causes = np.array([[-1.5, -0.5], [0, 1.5], [1, -0.5]])[codes] + rng.normal(0, 0.4, (220, 2))
    parts = []
    for assay, width in {"mirna": 184, "mrna": 200, "protein": 142}.items():
        effects = rng.normal(0, 0.8, (2, width)) * (rng.random((2, width)) < 0.15)
        values = causes @ effects + rng.standard_normal((220, width))
        parts.append(pd.DataFrame(values).add_prefix(f"{assay}:{assay[:2]}"))
    parts[-1].iloc[150:] = np.nan
    labels = {"part": np.repeat(["train", "test"], [150, 70]), "subtype": np.array([*"ABC"])[codes]}
    return pd.concat([pd.DataFrame(labels), *parts], axis=1)


def load_stimulations():
    """Return subjects with their genes, and each sample's stimulation, or a simulation of them.

    The study (Salmon-Céron et al., 2010, as prepared for mixOmics) is read from vac18.csv.gz.
    """
    path = Path(os.environ.get("SKCCA_DATA", "")) / "vac18.csv.gz"
    if path.is_file():
        print("Data: vac18")
        table = pd.read_csv(path)
        return table.drop(columns="stimulation"), table["stimulation"]

    print("Data: simulated, as vac18.csv.gz is not in SKCCA_DATA")
    rng, (subject, kind) = np.random.default_rng(0), np.divmod(np.arange(48), 4)
    effects = rng.standard_normal((4, 1000)) * (rng.random(1000) < 0.05)
    values = rng.normal(0, 3, (12, 1000))[subject] + effects[kind] + rng.normal(0, 0.5, (48, 1000))
    genes = pd.DataFrame(values).add_prefix("gene:")
    return genes.assign(subject=subject), pd.Series(np.array([*"ABCD"])[kind])
