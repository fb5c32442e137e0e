"""Works out which axis of a tensor is batch, channel, space or token."""
