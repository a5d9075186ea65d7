"""What resume and opt-out know, and keeping a dataset in step with it."""
