# @package _global_
defaults:
  - gym

env:
  id: LunarLander-v3
preset: {low: -250, high: 250}
