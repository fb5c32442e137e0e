"""Writes the generated parts of docs/ from the code. `make docs` runs it, and `make lint` runs it with --check."""
