"""Attributions and attention, laid over the input that they are about."""
