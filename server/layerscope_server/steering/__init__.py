"""What a request does to its own pass: edits and gradients."""
