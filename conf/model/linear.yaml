name: linear
l2: 0.0
l1: 0.0  # above 0, the weights of columns that add little are exactly 0
distribution: normal  # or poisson, for counts: a log link, and no prediction below 0
