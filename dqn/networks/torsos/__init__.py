"""Torsos: from observations to features."""
