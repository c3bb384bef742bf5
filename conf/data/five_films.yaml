defaults:
  - _options
  - _self_

name: five_films
split: [1, 0, 0]
