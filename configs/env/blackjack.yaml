# @package _global_
defaults:
  - gym
  - override /learner: tabular

env:
  id: Blackjack-v1
gamma: 1.0
eval: {episodes: 200, final_episodes: 2000, num_envs: 100}
