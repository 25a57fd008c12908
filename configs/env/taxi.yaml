# @package _global_
defaults:
  - gym
  - override /learner: tabular

env:
  id: Taxi-v4
preset: {low: -100, high: 20}
