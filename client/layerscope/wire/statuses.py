"""What tells a status that the server wrote from one that gRPC or a proxy made up."""

OWN_STATUS = ("layerscope-status", "1")
"""Trailing metadata. The message beside it already gives the cause and the remedy."""
