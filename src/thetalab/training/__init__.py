"""The one training loop. It is not imported here, since prediction must not wait for Lightning."""
