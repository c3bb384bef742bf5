defaults:
  - data: _options
  - _self_

run: ???
out: ???                # a .csv, .tsv or .parquet file
device: auto
