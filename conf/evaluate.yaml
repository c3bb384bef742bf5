defaults:
  - data: _options
  - _self_

run: ???
out: null               # a .json file for the metrics
device: auto
