"""Heads: from features to returns."""
