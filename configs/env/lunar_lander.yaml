# @package _global_
defaults:
  - gym

env:
  id: LunarLander-v3
