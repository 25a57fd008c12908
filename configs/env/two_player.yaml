# @package _global_
defaults:
  # A move that is held would be no more use than a new one.
  - override /exploration: epsilon_greedy
  - override /optimizer: adam

env:
  _target_: dqn.envs.TwoPlayerEnv
  id: ???
  kwargs: {}
  wrappers: []
  opponents: [random]
  random_opening: auto
  max_episode_steps: null
  frame_stack: 1
  workers: auto
  instances: auto
  seed_globals: auto
eval: {num_envs: 100}
gamma: 0.95  # so that a quick win is clearly worth more than a slow one
# Good play meets few positions, and an opponent may lead into any other.
preset: {epsilon_end: 0.3}
