defaults:
  - data: _options
  - _self_

run: ???
out: ???                # a .csv, .tsv or .parquet file
interval: null          # for a regression, 0.9 adds lower and upper, which hold 90% of the targets
threshold: null         # for two classes, in place of the run's own: a number, cost:5, f1, recall:0.9
reasons: null           # 3 adds the three columns that moved each row most; all adds every effect
device: auto
