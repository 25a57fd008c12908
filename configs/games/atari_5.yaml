# @package _global_
# The five games that best predict the median over all 57 (Aitchison et al. 2023).
defaults:
  - override /env: atari

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      env.game: >-
        battle_zone, double_dunk, name_this_game, phoenix, qbert
