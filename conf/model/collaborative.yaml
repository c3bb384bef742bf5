name: collaborative
n_factors: 32
l2: null        # null chooses it on validation rows, with the two options below
form: biases    # or course: each item's mean, and no biases
bias_l2: null   # λ for the biases; l2 where that is given
implicit: null  # the weight of who rated what, whatever the rating; 0 where l2 is given
