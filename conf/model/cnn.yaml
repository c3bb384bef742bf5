name: cnn
channels: [16, 48, 64]  # for each, two convolutions and a pooling that halves the sides
fine: true              # the first pair pools after both convolutions, not between them
dropout: 0.15           # after each convolution but the first two
smoothing: 0.1          # the share of each label that is spread over all classes
l2: 0.0
image_shape: null       # that of the pictures; for a table of pixels, as in [28,28] or [32,32,3]
