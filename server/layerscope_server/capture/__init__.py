"""Runs a model and reports each module call, leaving the model as it was."""
