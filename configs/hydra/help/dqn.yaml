defaults:
  - default

app_name: dqn train
template: |
  usage: dqn train [KEY=VALUE ...] [--multirun] [--config-dir DIR] [--cfg job --resolve]

    dqn train env=acrobot replay=prioritized n_step=5 total_steps=1e5
    dqn train experiment=atari_cpu env.game=breakout

  Groups, chosen as GROUP=OPTION:

  $APP_CONFIG_GROUPS

  Keys, set as KEY=VALUE:

  $CONFIG
  `--hydra-help` lists Hydra's own options.
