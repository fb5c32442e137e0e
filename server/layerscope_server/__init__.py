"""The layerscope server: sources of named tensors, probes that reduce them, and their delivery over gRPC."""
