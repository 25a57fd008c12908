_target_: dqn.targets.Munchausen
tau: ${oc.select:preset.munchausen_tau,0.03}
alpha: ${oc.select:preset.munchausen_alpha,0.9}
floor: -1.0
