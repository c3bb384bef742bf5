"""scikit-learn faces over fit(). Import them from `thetalab`."""
