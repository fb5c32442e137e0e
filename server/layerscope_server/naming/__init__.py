"""What tensors are called, and which of them a request means."""
