# @package _global_
returns:
  _target_: dqn.returns.Retrace
  lambda_: 0.95
n_step: 8
cut_returns: false  # Retrace cuts them by the present policy.
