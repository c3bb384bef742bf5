# @package _global_
# House prices from size and bedrooms, by the normal equation.
defaults:
  - override /model: linear
  - override /optimizer: normal_equation

data:
  path: ex1data2.txt
  split: [1, 0, 0]
