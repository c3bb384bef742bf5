"""model=auto: our own families on the same folds, and a blend of the best."""
