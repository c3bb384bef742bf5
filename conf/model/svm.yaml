name: svm
C: 1.0
kernel: linear  # gaussian, polynomial, chi_square, intersection, string, or one that you register
sigma: null  # gaussian; null chooses it from the data
gamma: null  # polynomial and chi_square; null chooses it from the data
degree: 3  # polynomial
coef0: 1.0  # polynomial
substring_length: 3  # string
loss: hinge  # or squared_hinge
penalty: kernel  # or landmark: the course's plain sum of squares over landmark features
multiclass: one_vs_one  # or one_vs_all
probability: false  # calibrate probabilities, at the cost of five more fits
n_landmarks: null  # approximate the kernel on this many training rows
memory_megabytes: null  # for kernel values; null is 1000, or a quarter of a GPU's memory
