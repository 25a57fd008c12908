"""Tries a user's parts in a miniature of their run."""
