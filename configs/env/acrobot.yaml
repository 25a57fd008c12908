# @package _global_
defaults:
  - gym

env:
  id: Acrobot-v1
preset: {low: -100, high: 0}
