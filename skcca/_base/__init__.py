"""What the estimators share: reading inputs, atomic updates, lazy solving and pickling."""
