"""What a server holds: its models, its folders and their share of memory."""
