# @package _global_
# XNOR, which no single unit can learn, from one hidden layer.
defaults:
  - override /model: mlp
  - override /optimizer: lbfgs

data:
  name: xnor
  split: [1, 0, 0]

model:
  hidden_layer_sizes: [4]  # two are enough, but often end in a local minimum
  activation: sigmoid
  l2: 0.0001

optimizer:
  max_iter: 200

features:
  scale: none
