defaults:
  - data: _options
  - _self_

run: ???
out: null               # a .json file for the metrics
threshold: null         # for two classes, in place of the run's own: a number, cost:5, f1, recall:0.9
device: auto
