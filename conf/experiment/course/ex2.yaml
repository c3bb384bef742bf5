# @package _global_
# Admission from two exam scores.
defaults:
  - override /model: logistic

data:
  path: ex2data1.txt
  split: [1, 0, 0]

model:
  l2: 0
