"""Training and scoring a view classifier."""
