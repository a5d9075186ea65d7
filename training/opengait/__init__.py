"""Exchanging weights with OpenGait (Fan et al., CVPR 2023)."""
