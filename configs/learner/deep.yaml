# @package _global_
learner:
  _target_: dqn.learners.DeepLearner
network:
  _target_: dqn.networks.QNetwork
encoder:
  _target_: dqn.networks.Encoder
  rescale: auto
  images: ${oc.select:preset.images,auto}
