"""Pixels, letters and picture files. Nothing here knows what a tensor is."""
