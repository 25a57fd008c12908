# @package _global_
defaults:
  - gym
  # Single random steps cancel out, and never reach the goal.
  - override /exploration: persistent

env:
  id: MountainCar-v0
preset: {low: -100, high: 0}
