# @package _global_
defaults:
  - gym
  - override /learner: tabular

env:
  id: Taxi-v4
