# @package _global_
# Hessel et al., 2018.
defaults:
  - c51
  - override /exploration: noisy
  - override /replay: prioritized
  - override /target: double

warmup_steps: 20_000
n_step: 3
lr: 6.25e-5
dueling: mean
eval: {epsilon: 0.0}
preset:
  adam_eps: 1.5625e-4 # 0.005 / 32
  target_period: 8000
  alpha: 0.5
  noise_truncate: 2.0
  noise_last_bias: false
