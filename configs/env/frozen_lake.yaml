# @package _global_
defaults:
  - gym
  - override /learner: tabular

env:
  id: FrozenLake-v1
preset: {low: 0, high: 1}
