name: anomaly
n_components: auto  # a bag of small mixtures; or how many Gaussians to mix, such as 1
covariance_type: full  # or diag, for independent Gaussians
false_alarm_rate: 0.01  # sets the threshold where no validation row is labelled as an anomaly
variance_floor: 1.0e-6  # the least variance in any direction, with each column's own as 1
anomaly_label: null  # the class that marks anomalies; null is 1 of 0 and 1, or else the rarer
