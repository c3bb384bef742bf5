# @package _global_
# Failing servers, from latency and throughput. ε is chosen by F1.
defaults:
  - override /model: anomaly

data:
  path: ex8data1.mat
  name: generated/ex8data1.mat  # stands in if the file is missing
  split: [1, 0, 0]

model:
  n_components: 1
  covariance_type: diag
