# @package _global_
env:
  _target_: dqn.envs.GymEnv
  id: ???
  kwargs: {}
  wrappers: []
  max_episode_steps: null
  frame_stack: 1
  action_mask: auto
  workers: auto
