_target_: dqn.targets.Network
