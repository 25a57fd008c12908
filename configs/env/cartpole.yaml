# @package _global_
defaults:
  - gym

env:
  id: CartPole-v1
preset: {low: 0, high: 100}
