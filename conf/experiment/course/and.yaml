# @package _global_
# One sigmoid unit learns AND.
defaults:
  - override /model: logistic

data:
  name: and
  split: [1, 0, 0]

model:
  l2: 0.001

features:
  scale: none
