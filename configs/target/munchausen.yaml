_target_: dqn.munchausen.Munchausen
tau: 0.03
alpha: 0.9
floor: -1.0
