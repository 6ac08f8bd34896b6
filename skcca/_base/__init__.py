"""What the estimators share: atomic updates, lazy solving, and the linear solution and model."""
