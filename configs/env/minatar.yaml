# @package _global_
defaults:
  - override /torso: minatar
  - override /optimizer: adam

env:
  _target_: dqn.envs.MinAtarEnv
  game: breakout
  sticky_action_probability: 0.1
  full_action_space: true
  difficulty_ramping: true
  max_episode_steps: 10_000
  frame_stack: 1
log_every: 10_000
eval: {episodes: 20, final_episodes: 100, num_envs: 100}
