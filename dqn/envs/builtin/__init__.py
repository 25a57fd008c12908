"""The envs that have a config of their own."""
