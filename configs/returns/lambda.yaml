# @package _global_
returns:
  _target_: dqn.returns.Lambda
  lambda_: 0.8
n_step: 8
