# @package _global_
# For `thetalab online`: a constant rate follows customers whose willingness to pay drifts.
price_drift: true
data:
  target: bought
optimizer:
  lr: 0.05
