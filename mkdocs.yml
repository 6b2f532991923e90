site_name: ccgjax
site_description: Online continual learning as pure JAX functions
strict: true
use_directory_urls: false
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
exclude_docs: "*.py*"
hooks: [docs/mathml.py]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.snippets: {check_paths: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 2}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false

nav:
  - index.md
  - tutorial.md
  - How to:
      - how-to/install.md
      - how-to/model.md
      - how-to/improve.md
      - how-to/export.md
      - how-to/run.md
      - how-to/data.md
      - how-to/tables.md
      - how-to/images.md
      - how-to/text.md
      - how-to/predict-and-continue.md
      - how-to/python.md
      - how-to/transformations.md
      - how-to/own-method.md
      - how-to/own-experiment.md
      - how-to/sweeps.md
      - how-to/devices.md
  - Methods:
      - methods/deepccg.md
      - methods/deepccg-plus.md
      - methods/baselines.md
      - methods/frozen-features.md
      - methods/adapters.md
      - methods/forest.md
      - methods/committee.md
  - Results:
      - results/paper.md
      - results/beyond.md
      - results/adapters.md
      - results/forest.md
      - results/committee.md
      - results/model.md
      - results/speed.md
  - Reference:
      - reference/streams.md
      - reference/run-folder.md
      - reference/upgrading.md
      - API:
          - reference/api/ccgjax.md
          - reference/api/parts.md
          - reference/api/memory.md
          - reference/api/nets.md
          - reference/api/data.md
          - reference/api/bayes.md
          - reference/api/estimators.md
          - reference/api/metrics.md
          - reference/api/checkpoint.md
          - reference/api/testing.md
          - reference/api/checks.md
          - reference/api/base.md
  - contributing.md
