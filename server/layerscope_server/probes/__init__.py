"""What is made of a named tensor."""
