# @package _global_
# The course's network on the bundled digits. The report draws its 25 hidden units.
defaults:
  - override /model: mlp
  - override /optimizer: cg

model:
  hidden_layer_sizes: [25]
  activation: sigmoid
  l2: 1

optimizer:
  max_iter: 200
  early_stopping: false

gradcheck: true
