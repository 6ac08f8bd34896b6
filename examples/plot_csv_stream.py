"""
Streaming a CSV file, with a checkpoint
=======================================

A scaler, CCA against the label and a classifier learn together from chunks of a file. The job
stops half way, and goes on from its checkpoint as if nothing had happened.
"""

import pickle
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier
from sklearn.preprocessing import StandardScaler

from skcca import CanonicalRidge
from skcca.pipeline import make_streaming_pipeline

table = load_digits(as_frame=True).frame.sample(frac=1, random_state=0)
test = table[1400:]


def train(csv, checkpoint, stop_at=None):
    """Learn from the rows that the checkpoint has not seen; return test accuracy by row."""
    if checkpoint.exists():
        pipeline, n_done = pickle.loads(checkpoint.read_bytes())
    else:
        classifier = SGDClassifier("log_loss", learning_rate="constant", eta0=0.05, random_state=0)
        steps = StandardScaler(), CanonicalRidge(9, k1=50), classifier
        pipeline, n_done = make_streaming_pipeline(*steps), 0

    accuracy = {}
    with pd.read_csv(csv, chunksize=100, skiprows=range(1, n_done + 1)) as chunks:
        for chunk in chunks:
            pipeline.partial_fit(chunk.drop(columns="target"), chunk["target"], classes=range(10))
            n_done += len(chunk)
            # Renaming is atomic, so a crash cannot leave half a checkpoint.
            draft = checkpoint.with_suffix(".draft")
            draft.write_bytes(pickle.dumps((pipeline, n_done)))
            draft.replace(checkpoint)
            accuracy[n_done] = pipeline.score(test.drop(columns="target"), test["target"])
            if n_done == stop_at:
                break
    return pd.Series(accuracy)


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    table[:1400].to_csv(folder / "digits.csv", index=False)
    before = train(folder / "digits.csv", folder / "job.pickle", stop_at=700)
    after = train(folder / "digits.csv", folder / "job.pickle")
    unbroken = train(folder / "digits.csv", folder / "other.pickle")

print("The resumed job equals the unbroken one:", pd.concat([before, after]).equals(unbroken))
ax = unbroken.plot(color="0.6", label="Unbroken", figsize=(6, 3.5))
before.plot(style="o", label="Before the stop")
after.plot(style="s", label="Resumed")
ax.set(xlabel="Rows read", ylabel="Test accuracy")
ax.legend()
plt.tight_layout()
plt.show()
