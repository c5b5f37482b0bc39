site_name: batchpca
site_description: PCA and its quality metrics for one data set or a million at once
strict: true

theme:
  name: readthedocs
  # It would come from a content network; Pygments colours the code instead.
  highlightjs: false
  navigation_depth: 2

exclude_docs: requirements.txt
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            filters: ["!^_"]

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guide:
      - Usage and metrics: usage.md
      - Batches: batches.md
      - Large tables: large.md
      - Data frames: frames.md
      - Plots: plots.md
      - scikit-learn and oneDAL: scikit-learn.md
      - The command: command.md
  - Hardware:
      - Back ends: backends.md
      - CUDA: cuda.md
      - Threads, processes and limits: hosts.md
  - Reference:
      - API: api.md
      - Accuracy: accuracy.md
      - Benchmarks: benchmarks.md
      - Random jobs and scaling: sweep.md
      - Architecture: architecture.md
