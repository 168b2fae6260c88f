site_name: jaxeit
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
hooks: [docs/hooks.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            docstring_options: {warnings: false}
nav:
  - Start: README.md
  - Tomography:
      - docs/command.md
      - docs/rigs.md
      - docs/meshes.md
      - docs/forward-model.md
      - docs/reconstruction.md
      - docs/extending.md
      - docs/learned.md
      - docs/segmentation.md
      - docs/ect.md
      - docs/lungs.md
  - Arteries:
      - docs/networks.md
      - docs/network-files.md
      - docs/arteries.md
      - docs/adult.md
      - docs/disease.md
      - docs/arterial-parts.md
      - docs/waves.md
      - docs/personalise.md
  - Both:
      - docs/bayesian.md
      - docs/joined.md
      - docs/scale.md
      - docs/migrating.md
  - Evidence:
      - docs/studies.md
      - docs/results.md
      - docs/lung-results.md
      - docs/benchmarks.md
  - Reference:
      - docs/api.md
      - docs/formats.md
      - docs/limits.md
      - docs/architecture.md
      - CHANGELOG.md
