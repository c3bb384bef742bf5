"""Fitted transforms, as nn.Modules."""

from thetalab.features.features import FeatureOptions, Features

__all__ = ["FeatureOptions", "Features"]
