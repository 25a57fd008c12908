# @package _global_
# A small residual network on a screen of half the usual width, for a laptop.
defaults:
  - override /env: atari
  - override /torso: patches
  - override /head: hl_gauss
  - override /optimizer: muon
  - override /replay: prioritized
  - override /target: munchausen
  - override /target_sync: soft

env: {screen_size: 42, terminal_on_life_loss: true}
total_steps: 440_000
num_envs: 16
batch_size: 48
steps_per_update: 16
warmup_steps: 5000
n_step: 6
gamma: 0.98
lr: 1e-3
lr_schedule: {end: 0.0}
eval: {every: 25%}
preset:
  patch: 2
  stages: [[16, 0], [32, 1]]
  hidden: [128]
  atoms: 101
  muon_decay: 0.5
  # Munchausen's wider gaps between actions help on Breakout, but its published τ stalls Pong.
  munchausen_tau: 0.003
  munchausen_alpha: 0.8
  capacity: 200_000
  alpha: 0.5
  beta_start: 0.5
  beta_end: 0.5
  target_tau: 0.02
  epsilon_over: 25_000
