# Tries our own families on the same folds, and blends the best. optimizer.* is for the networks.
name: auto
candidates: null      # some of [linear, svm, trees, mlp, cnn]; null is all that suit the data
budget_seconds: null  # for the search; without one, a seed gives the same result every time
blend: null           # what an earlier search kept, from its model.json, to fit with no search
image_shape: null     # [height, width] or with channels, where each row holds a picture's pixels
