# K-means on the pixels of one picture. experiment=colours sets it up.
name: palette
n_clusters: 16  # colours
init: k-means++
n_init: 3
