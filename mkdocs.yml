site_name: proxsurr
site_description: Long-term treatment effects from short-term surrogates
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions:
  - tables
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_source: false
            members_order: source
            heading_level: 3
            filters: ["!^_"]
nav:
  - index.md
  - Start:
      - tutorial.md
      - which-estimator.md
      - proxies.md
  - Guide:
      - formulas.md
      - data.md
      - inference.md
      - fixed-effects.md
      - paper.md
      - layouts.md
      - crossfit.md
      - treatment-effects.md
      - sensitivity.md
      - validation.md
      - reporting.md
      - saved-index.md
      - experiments.md
      - scale.md
      - troubleshooting.md
  - Evidence:
      - method.md
      - conventions.md
      - replication.md
      - real-data.md
      - simulations.md
  - reference.md
