defaults:
  - muon

orthogonal: auto  # true, or false with factored actions, where Adam's steps do better
weight_decay: ${oc.select:preset.muon_decay,auto}  # 0, or up to 1 with factored actions
