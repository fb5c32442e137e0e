"""Pictures and statistics, from numpy arrays. No module here needs torch."""
