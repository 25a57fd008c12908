# @package _global_
defaults:
  - gym

env:
  id: MountainCar-v0
