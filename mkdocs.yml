site_name: avgbound_jax
site_description: PAC-Bayes generalization bounds for voting classifiers, in JAX
strict: true
use_directory_urls: false
exclude_docs: hooks.py
not_in_nav: results/*.md
hooks: [docs/hooks.py]
watch: [README.md, avgbound_jax]

theme:
  name: material
  font: false # Web fonts would be fetched from another host.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            docstring_section_style: list
            extensions: ["docs/hooks.py:Tidy"]
            filters: ["!^_"]
            inherited_members: [fingerprint, n_groups]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Using it:
      - Tutorial: tutorial.md
      - Which certificate: guide.md
      - Picked rows: compression.md
      - Posteriors: posteriors.md
      - Risks, groups and thresholds: risks.md
      - Trained models: models.md
      - Tables and the command line: tables.md
      - File formats: formats.md
      - Learners: learners.md
      - Sweeps: sweeps.md
  - Background:
      - The bounds: bounds.md
      - The literature: literature.md
      - Measurements: measurements.md
      - A map of the code: code.md
  - API reference: # docs/hooks.py adds a page for each topic.
      - Conventions and words: api.md
