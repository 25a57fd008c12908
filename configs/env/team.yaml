# @package _global_
env:
  _target_: dqn.envs.TeamEnv
  id: ???
  kwargs: {}
  wrappers: []
  max_episode_steps: null
  frame_stack: 1
  max_rows: 64
  workers: auto
  instances: auto
  seed_globals: auto
