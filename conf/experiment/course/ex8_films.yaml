# @package _global_
# The five films of the lectures, with mean normalisation.
defaults:
  - override /model: collaborative

data:
  name: five_films
  split: [1, 0, 0]

model:
  form: course
  n_factors: 2
  l2: 0.1
