_target_: dqn.augmentation.RandomShift
pad: null
intensity: ${oc.select:preset.intensity,0.0}
