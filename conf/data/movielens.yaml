defaults:
  - _options
  - _self_

name: movielens
