site_name: rs-plugins
site_dir: build/site
theme: readthedocs
strict: true
validation: { omitted_files: warn, unrecognized_links: warn, anchors: warn }
hooks: [scripts/command_reference.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: { show_source: false, show_root_heading: true, heading_level: 2 }
nav:
  - Start: index.md
  - Guides:
      - guides/install.md
      - guides/your-own-data.md
      - guides/traffic-survey.md
      - guides/tree-inventory.md
      - guides/notebook.md
      - guides/existing-configs.md
      - guides/leaderboard.md
  - Methods:
      - methods/fast.md
      - methods/ape.md
      - methods/dfsnet.md
      - methods/rfl.md
      - methods/aspdnet.md
      - methods/orsim.md
  - Reference:
      - reference/commands.md
      - reference/api.md
      - reference/data.md
      - reference/images.md
      - reference/training.md
      - reference/predicting.md
      - reference/sampling.md
      - reference/scoring.md
      - reference/model-files.md
      - reference/ops.md
      - reference/accuracy.md
      - reference/benchmarks.md
  - Contributing:
      - architecture.md
      - development.md
