# @package _global_
# Full batch, SGD and mini-batch together, against passes and against time.
defaults:
  - override /model: logistic

descent:
  optimizers: [full_batch, sgd, mini_batch]
  rates: null
  passes: 30
