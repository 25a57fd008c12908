"""Short plays of an env, which show what it gives and what it gets wrong."""
