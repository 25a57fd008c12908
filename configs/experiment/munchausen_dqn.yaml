# @package _global_
# Vieillard et al., 2020, under Dopamine's protocol.
defaults:
  - dqn
  - override /optimizer: adam
  - override /target: munchausen

warmup_steps: 20_000
lr: 5e-5
eval: {epsilon: 0.001}
preset:
  protocol: sticky
  pad_same: true
  xavier: true
  target_period: 8000
  epsilon_end: 0.01
  epsilon_over: 250_000
