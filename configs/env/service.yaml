# @package _global_
# What dqn.Agent starts from. Its caller takes the env's place.
defaults:
  - override /exploration: epsilon_greedy
  - override /optimizer: adam
  # It averages out the noise of real rewards, which would otherwise reorder close actions.
  - override /target: munchausen

env:
  _target_: dqn.envs.service.Service
  candidates: auto
  max_rows: auto

# Schedules take this long to settle. The service goes on learning after that.
total_steps: 30_000
lr_schedule: {start: 1.0, end: 0.05, over: 100%, after: 0}
gamma: 0.99
dead_moves: false
device: cpu
precision: float32
preset:
  capacity: 100_000
  # Real customers pay for random actions, so their share has a ceiling from the start.
  epsilon_start: 0.3
  epsilon_end: 0.05
  epsilon_over: 100%
