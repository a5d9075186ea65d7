"""Opt-outs: what one is, the user's list of them, and holding a ledger to that list."""
