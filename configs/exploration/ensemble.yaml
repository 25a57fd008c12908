# @package _global_
exploration:
  _target_: dqn.exploration.Ensemble
  members: 10
  hidden: 32
  # It fades, since what a network fails to cancel of it would blur the final policy.
  prior: {start: 10.0, end: 0.0, over: 40%, after: 40%}
  shrink_prior: true
  epsilon: {start: 1.0, end: 0.0, over: 1%, after: 0}
# A member repeats its episode until it has learnt from it, so updates set the pace of exploring.
steps_per_update: 8
batch_size: 64
# A longer return would hold the actions of another member.
n_step: 1
preset:
  # A convolution takes a new cell of a map for one that it knows.
  images: pictures
