# @package _global_
# Data-efficient Rainbow: van Hasselt et al., 2019, as in Kaixhin's Rainbow.
defaults:
  - rainbow
  - override /torso: data_efficient

total_steps: 100_000
num_envs: 1
steps_per_update: 1
warmup_steps: 1600
n_step: 20
lr: 1e-4
stream_hidden: 256
compress_replay: false
eval: {every: 25_000, epsilon: 0.001, final_episodes: 100}
preset:
  capacity: 100_000
  adam_eps: 1.5e-4
  target_period: 2000
  epsilon_over: 5000 # for exploration=epsilon_greedy
  # These three undo details that only the Zoo's Rainbow has.
  uniform_share: 0.0
  noise_truncate: null
  noise_last_bias: true
