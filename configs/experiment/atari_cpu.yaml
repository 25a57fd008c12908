# @package _global_
# A small network on a screen of half the usual width, for a laptop.
defaults:
  - override /env: atari
  - override /torso: small
  - override /replay: prioritized
  - override /target: munchausen

env: {screen_size: 42, terminal_on_life_loss: true}
total_steps: 1_000_000
num_envs: 16
batch_size: 64
steps_per_update: 16
warmup_steps: 10_000
n_step: 4
lr: 5e-4
lr_schedule: {end: 0.0}
eval: {every: 100_000}
preset:
  # Munchausen's wider gaps between actions help on Breakout, but its published τ stalls Pong.
  munchausen_tau: 0.003
  munchausen_alpha: 0.8
  capacity: 200_000
  alpha: 0.5
  adam_eps: 1e-5
  target_period: 2000
  epsilon_over: 50_000
