# @package _global_
env:
  _target_: dqn.envs.GymEnv
  id: ???
  kwargs: {}
  wrappers: []
  max_episode_steps: null
  hidden_limit: auto
  frame_stack: 1
  action_mask: auto
  mask_source: auto
  mask_layout: auto
  candidates: auto
  max_rows: auto
  workers: auto
  instances: auto
  seed_globals: auto
