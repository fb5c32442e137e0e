"""Following a model while it trains."""
