# @package _global_
# Reduces a picture to model.n_clusters colours. data.path names your own.
defaults:
  - override /model: palette

data:
  name: china  # or flower; both come with scikit-learn
