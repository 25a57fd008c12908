# @package _global_
# Beyond the Rainbow: Clark et al., 2025.
defaults:
  - munchausen_dqn
  - override /torso: impala
  - override /head: implicit
  - override /exploration: noisy
  - override /replay: prioritized

num_envs: 64
batch_size: 256
steps_per_update: 64
warmup_steps: 200_000
n_step: 3
gamma: 0.997
lr: 1e-4
max_grad_norm: 10.0
dueling: mean
# Its torso makes large maps, which bfloat16 halves.
precision: auto
eval: {epsilon: 0.0, final_episodes: 100}
preset:
  noop_max: 30
  xavier: false
  impala_width: 2
  spectral_norm: true
  pool: 6
  samples: 8
  sigma: 0.5
  # A line with the area of the published exponential decay.
  noisy_epsilon_start: 1.0
  epsilon_over: 4_000_000
  epsilon_after: 0
  capacity: 1_048_576
  alpha: 0.2
  # The authors' code takes α as the exponent of the weights too.
  beta_start: 0.2
  beta_end: 0.2
  uniform_share: 0.0
  adam_eps: 1.953125e-5 # 0.005 / 256
  target_period: 32_000 # 500 updates
