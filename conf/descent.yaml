defaults:
  - _self_
  - train

descent:
  optimizers: [full_batch, sgd, mini_batch]
  rates: null           # a list; auto for steps of three round one that works; null for each one's own
  passes: 30
