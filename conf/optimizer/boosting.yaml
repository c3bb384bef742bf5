name: boosting
lr: null  # the share of each tree that is added; null is 0.1 to 0.3, by the rows
