"""`gaitlu build`: videos to a dataset, on Ray, with a ledger that lets any build be resumed."""
