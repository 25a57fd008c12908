# @package _global_
defaults:
  - override /learner: tabular
  - override /optimizer: adam

env:
  _target_: dqn.envs.MDPFileEnv
  file: null
  data: null
  max_episode_steps: 1000
gamma: null  # the file's own
