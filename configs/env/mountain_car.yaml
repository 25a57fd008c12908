# @package _global_
defaults:
  - gym

env:
  id: MountainCar-v0
preset: {low: -100, high: 0}
