"""What serves: for each family of estimators, the maps from new rows to outputs."""
