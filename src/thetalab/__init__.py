"""The methods of Andrew Ng's Machine Learning course as PyTorch modules."""
