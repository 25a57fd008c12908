"""Samplers choose the rows of each batch."""
