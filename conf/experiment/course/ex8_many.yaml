# @package _global_
# Failing servers, from eleven measurements.
defaults:
  - override /model: anomaly

data:
  path: ex8data2.mat
  split: [1, 0, 0]

model:
  covariance_type: diag
