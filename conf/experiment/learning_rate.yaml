# @package _global_
# Batch gradient descent at rates about three times apart, from too slow to divergent.
defaults:
  - override /model: linear

data:
  name: diabetes

descent:
  optimizers: [full_batch]
  rates: auto
  passes: 50
