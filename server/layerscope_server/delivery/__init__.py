"""From a tensor on its device to the messages of a call."""
