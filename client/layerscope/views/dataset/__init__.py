"""What is merged over the batches of a data set, and its pictures."""
