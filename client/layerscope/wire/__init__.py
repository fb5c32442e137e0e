"""The wire codec that client and server share. Nothing here does I/O."""
