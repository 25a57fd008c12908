# @package _global_
defaults:
  - gym
  - override /learner: tabular

env:
  id: CliffWalking-v1
# The env has no time limit, and a greedy policy plays the same episode every time.
eval: {episodes: 1, final_episodes: 1, max_steps: 200}
