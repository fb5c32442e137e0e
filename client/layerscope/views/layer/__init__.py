"""Pictures of one tensor's values. `default` picks the figure that fits the tensor."""
