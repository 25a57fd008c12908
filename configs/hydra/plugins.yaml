# What `dqn train` changes in the defaults of Hydra's plugins. Overrides and experiments still win.
launcher/submitit_slurm:
  name: dqn
  cpus_per_task: 4
  timeout_min: 720
  # Shortly before its time limit a job saves and is queued again, up to this many times.
  max_num_timeout: 100
  signal_delay_s: 120

launcher/submitit_local:
  timeout_min: 525_600

sweeper/optuna:
  direction: maximize
  n_trials: 20
  n_jobs: 2
  max_failure_rate: 1.0

# With a fixed seed, a search that is run again asks for the same trials, and finds them finished.
sweeper/sampler/tpe: {seed: 0}
sweeper/sampler/random: {seed: 0}
