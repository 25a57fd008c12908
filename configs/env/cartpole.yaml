# @package _global_
defaults:
  - gym
  - override /optimizer: adam

env:
  id: CartPole-v1
