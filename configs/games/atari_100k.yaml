# @package _global_
# The 26 games of the Atari 100k benchmark (Kaiser et al. 2020). An experiment sets the steps.
defaults:
  - override /env: atari

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      env.game: >-
        alien, amidar, assault, asterix, bank_heist, battle_zone, boxing, breakout, chopper_command,
        crazy_climber, demon_attack, freeway, frostbite, gopher, hero, jamesbond, kangaroo, krull,
        kung_fu_master, ms_pacman, pong, private_eye, qbert, road_runner, seaquest, up_n_down
