site_name: dqn
site_description: Deep Q-learning in PyTorch that learns your own environment with no tuning
docs_dir: ../docs
site_dir: ../build/site
theme: {name: readthedocs, highlightjs: false}

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [..]
          options:
            show_root_heading: true
            show_source: false
            merge_init_into_class: true
            members_order: source
            docstring_options: {warn_missing_types: false}

nav:
  - index.md
  - Start:
      - tutorial.md
      - atari.md
      - troubleshooting.md
  - Agents:
      - presets.md
      - concepts.md
      - rainbow.md
      - returns.md
      - pqn.md
  - Your own problem:
      - own-env.md
      - tensor-envs.md
      - actions.md
      - service.md
      - defaults.md
  - Use:
      - runs.md
      - evaluation.md
      - sweeps.md
      - reports.md
      - export.md
      - trust.md
      - gpu.md
      - distributed.md
      - python.md
      - callbacks.md
  - Other tasks:
      - memory.md
      - goals.md
      - ensemble.md
      - two-player.md
      - offline.md
      - data.md
      - tabular.md
  - Extend:
      - components.md
      - update.md
      - graphs.md
  - Reference:
      - configuration.md
      - combinations.md
      - api.md
      - results.md
