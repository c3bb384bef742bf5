# @package _global_
# One-vs-all logistic regression, on the bundled digits.
defaults:
  - override /model: logistic

model:
  multiclass: one_vs_all
  l2: 0.1
