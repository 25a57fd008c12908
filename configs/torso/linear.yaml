_target_: dqn.networks.Flatten
