"""The ways in which a batch of Gymnasium envs is stepped."""
