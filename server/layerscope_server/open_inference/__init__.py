"""The Open Inference Protocol (KServe v2), as an adapter over the same inspection."""
