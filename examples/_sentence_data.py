"""Sentence pairs for the examples."""

import csv
import gzip
import os
from pathlib import Path

import numpy as np


def load_sentence_pairs():
    """Return the training sentences in two languages, then the test sentences in both.

    They are the English and German captions of Multi30k (Elliott, Frank, Sima'an and Specia,
    2016) if the folder that SKCCA_DATA names has them, and generated otherwise.
    """
    path = Path(os.environ.get("SKCCA_DATA", "")) / "multi30k.csv.gz"
    if not path.is_file():
        first, second = _generated_pairs(6000)
        return first[:5000], second[:5000], first[5000:], second[5000:]
    with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return [
        [row[language] for row in rows if row["part"] == part]
        for part in ("train", "test")
        for language in ("en", "de")
    ]


def _generated_pairs(n_rows, n_meanings=1500):
    """Each language has two words for a meaning, and leaves out some of a sentence's meanings."""
    rng = np.random.default_rng(0)
    chances = 1 / np.arange(5, n_meanings + 5)
    meanings = rng.choice(n_meanings, (n_rows, 14), p=chances / chances.sum())
    languages = []
    for consonants in ("bdfgklmnprst", "hjvwzcxqlmnr"):
        syllables = [consonant + vowel for consonant in consonants for vowel in "aeiou"]
        words = np.array(["".join(rng.choice(syllables, 3)) for _ in range(2 * n_meanings)])
        chosen = words[2 * meanings + (rng.random(meanings.shape) < 0.2)]
        languages.append([" ".join(rng.permutation(row)[:13]) for row in chosen])
    return languages
