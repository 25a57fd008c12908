"""Finds, by their values, the columns of a table that would be misread."""
