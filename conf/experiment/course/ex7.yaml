# @package _global_
# K-means from the course's three centroids.
defaults:
  - override /model: kmeans

data:
  path: ex7data2.mat
  split: [1, 0, 0]

model:
  n_clusters: 3
  init: [[3, 3], [6, 2], [8, 5]]

features:
  scale: none
