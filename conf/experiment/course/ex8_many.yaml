# @package _global_
# Failing servers, from eleven measurements.
defaults:
  - override /model: anomaly

data:
  path: ex8data2.mat
  name: generated/ex8data2.mat  # stands in if the file is missing
  split: [1, 0, 0]

model:
  n_components: 1
  covariance_type: diag
