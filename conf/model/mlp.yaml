# With nothing but distribution given here and optimizer=auto, a table gets an ensemble. Otherwise,
# null is the plain network's default, or with members above 1 the ensemble's.
name: mlp
members: null             # networks that train side by side, and are averaged
hidden_layer_sizes: null  # [256]; an ensemble has [64, 64]
activation: null          # relu; or tanh, or sigmoid, which is the course's form
l2: null                  # 0.1; an ensemble has 0
init: null                # random; or zeros, which shows why a network needs a random start
distribution: null        # normal; or poisson, for counts: a log link, and no prediction below 0
