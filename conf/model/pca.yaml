name: pca
n_components: 0.99  # a share of the variance, a count, or null for all
