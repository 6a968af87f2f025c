site_name: componentvec
site_description: Nested, named parameters in one flat array
site_dir: build/site
strict: true
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
not_in_nav: /examples/
hooks: [scripts/site_hooks.py]
watch: [componentvec, examples, README.md, CHANGELOG.md, CONTRIBUTING.md]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Install: install.md
  - A tour: tour.md
  - Guides:
      - guide-fitting.md
      - guide-network.md
      - guide-gpu.md
  - Reference:
      - views.md
      - choosing.md
      - odes.md
      - compiled.md
      - ensembles.md
      - fitting.md
      - solvers.md
      - pytorch.md
      - jax.md
      - gpu.md
      - compilers.md
      - files.md
      - api.md
  - The project:
      - performance.md
      - migrating.md
      - changelog.md
      - contributing.md
      - architecture.md
