defaults:
  - _options
  - _self_

name: fashion_mnist
