"""A trained agent, outside training."""
