defaults:
  - _options
  - _self_

name: breast_cancer
