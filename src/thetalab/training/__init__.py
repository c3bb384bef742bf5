"""The one training loop. `fit` lives in thetalab.training.fit, which alone imports Lightning."""
