"""The Hydra config groups, installed as `dqn.configs`."""
