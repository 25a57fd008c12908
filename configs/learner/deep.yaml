# @package _global_
learner:
  _target_: dqn.learners.DeepLearner
network:
  _target_: dqn.networks.QNetwork
  xavier: ${oc.select:preset.xavier,false}
encoder:
  _target_: dqn.networks.Encoder
  rescale: auto
  images: ${oc.select:preset.images,auto}
  boards: auto  # with a torso that has boards: true
