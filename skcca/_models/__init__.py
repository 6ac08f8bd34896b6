"""What serves: the maps from rows to scores, predictions and class probabilities."""
