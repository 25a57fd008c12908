_target_: dqn.targets.Munchausen
tau: 0.03
alpha: 0.9
floor: -1.0
