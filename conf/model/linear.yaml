name: linear
l2: 0.0
