# Boosted oblivious trees. Validation rows choose how many are kept.
name: trees
n_trees: 400  # at most
depth: 5
l2: 1.0
