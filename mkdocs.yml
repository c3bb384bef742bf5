# The manual as a site: scripts/docs builds it. The menu is the table that ends README.md.
site_name: thetalab
site_dir: build/site
use_directory_urls: false
strict: true
hooks: [scripts/docs_hooks.py]
watch: [README.md, src]
not_in_nav: /src/

theme:
  name: material
  font: false  # its fonts come from another host
  features: [content.code.copy, navigation.footer, search.highlight]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [scripts/docs_signatures.py]
            docstring_style: google
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

# Under `strict`, each warning fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
