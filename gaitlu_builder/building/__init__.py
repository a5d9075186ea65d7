"""`gaitlu build`: plan, download, schedule and write."""
