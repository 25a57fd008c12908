"""Optimizers that torch lacks. Any of torch's own will do as well."""

from dqn.optimizers.centred_rmsprop import CentredRMSprop

__all__ = ["CentredRMSprop"]
