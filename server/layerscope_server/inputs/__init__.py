"""From a request's input to the arguments of a call."""
