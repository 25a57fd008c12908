# @package _global_
defaults:
  - gym

env:
  id: CartPole-v1
