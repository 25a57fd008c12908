_target_: dqn.replay.Uniform
capacity: ${oc.select:preset.capacity,auto}
