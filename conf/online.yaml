defaults:
  - _self_
  - train

run: null               # a run to start from, in place of a new model
warm_up: 100            # rows that settle the columns, classes and scaling of a new model
price_drift: false      # learn from made-up customers, in place of standard input
