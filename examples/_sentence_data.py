"""Sentence pairs for the examples."""

import numpy as np

from skcca.datasets import fetch_multi30k


def load_sentence_pairs():
    """Return the training sentences in two languages, then the test sentences in both.

    They are the English and German captions of Multi30k, or generated if it cannot be fetched.
    """
    try:
        pairs = [*fetch_multi30k(), *fetch_multi30k(subset="test")]
    except OSError as error:
        print(f"Data: generated text, in made-up languages. {error}")
        first, second = _generated_pairs(6000)
        return first[:5000], second[:5000], first[5000:], second[5000:]
    print("Data: Multi30k (Elliott et al., 2016), which is for non-commercial research")
    return pairs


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
