# Later entries win: a learner's settings over these, then the env's, their tuning, an experiment.
defaults:
  - _self_
  - torso: auto
  - head: scalar
  - exploration: mixed
  - optimizer: auto
  - augmentation: null
  - target_sync: periodic
  - replay: uniform
  - target: double
  - memory: null
  - hindsight: null
  - data: null
  - offline: null
  - learner: deep
  - env: cartpole
  - optional tuning: ${learner}_${env}
  - returns: n_step  # after those, since its options set n_step
  - experiment: null
  - without: null
  - games: null
  - override hydra/help: dqn
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

total_steps: 200_000
effort: 1  # so many times the updates that steps_per_update asks for
num_envs: auto
batch_size: 128
steps_per_update: auto  # it grows with total_steps up to preset.full_stride, or 24
warmup_steps: auto
n_step: auto  # 2, or 4 with factored actions, unless the survey of the env finds otherwise
cut_returns: auto  # true, but as a rule false with continuous actions
gamma: auto  # 0.99, unless random play shows that another horizon suits the task
dead_moves: auto
clip_rewards: false
scale_inputs: true
scale_values: true
lr: auto
lr_schedule: {start: 1.0, end: 0.0, over: 100%, after: 0}
action_lr: auto
bound_targets: auto
max_grad_norm: 10.0
dueling: mean
stream_hidden: 0
shared_hidden: 0
sequence_length: 64
burn_in: 8

seed: 0
seeds: 1
device: auto
threads: auto
precision: auto
compress_replay: auto
cuda_graphs: true
cpu_graphs: true
deterministic: false

run_dir: null
init_from: null
checkpoint_every: auto
log_every: 2000
log_info: []
stop_at_return: null
stop_if_diverged: true
play_back: true
extra_steps: true

# Your own loss terms and callbacks, each under a name: +losses.NAME._target_=module.Class
losses: {}
callbacks: {}

eval:
  every: 10%
  episodes: auto
  final_episodes: auto
  num_envs: 20
  epsilon: 0.0
  max_steps: auto
  clip_steps: 0
  baseline: null
  env: {}

# Defaults for whichever parts are chosen. Presets set these rather than a part's own keys, so that
# a part can be swapped without inheriting the arguments of another. The keys are listed in
# dqn/config/composing/presets.py.
preset: {}

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: runs/sweep
    subdir: .
