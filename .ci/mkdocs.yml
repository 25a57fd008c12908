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
      - own-env.md
      - defaults.md
      - troubleshooting.md
  - Use:
      - python.md
      - callbacks.md
      - runs.md
      - evaluation.md
      - trust.md
      - export.md
      - sweeps.md
      - reports.md
      - gpu.md
      - distributed.md
  - Harder tasks:
      - Which one do I need?: hard-tasks.md
      - memory.md
      - goals.md
      - ensemble.md
      - two-player.md
  - Logs:
      - offline.md
      - data.md
  - Agents:
      - concepts.md
      - presets.md
      - rainbow.md
      - pqn.md
      - tabular.md
      - mdps.md
  - Extend:
      - components.md
      - update.md
      - graphs.md
  - Reference:
      - configuration.md
      - api.md
      - results.md
