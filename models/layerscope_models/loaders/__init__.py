"""One file for each kind of spec, with a `load(name, config)`. Each is imported only when a spec needs it."""
