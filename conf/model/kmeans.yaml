name: kmeans
n_clusters: 8  # or auto, which chooses by the elbow and says how good the evidence is
init: k-means++  # or random, or the centroids in the columns' units: [[3,3],[6,2]]
n_init: auto  # starts; auto is 10 on small data and fewer as it grows
elbow: 12  # the largest k in the elbow plot; 0 leaves the plot out
