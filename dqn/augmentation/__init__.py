"""Random changes to the images of a replayed batch. Acting sees the images as they are."""

from dqn.augmentation.random_shift import RandomShift

__all__ = ["RandomShift"]
