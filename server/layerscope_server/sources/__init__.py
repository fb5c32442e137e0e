"""Where named tensors come from."""
