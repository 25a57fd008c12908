defaults:
  - muon

orthogonal: auto  # true, or false with factored actions, where Adam's steps do better
