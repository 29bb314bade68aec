site_name: voxmill
site_description: Turn a speech corpus into training batches.
strict: true
use_directory_urls: false # so that the pages also open as files
hooks: [tools/docs_hooks.py]
watch: [src, examples, CHANGELOG.md, CONTRIBUTING.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # web fonts come from another host
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Use the dark theme }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Use the light theme }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # as on GitHub

plugins:
  - search:
      separator: '[\s\-.,:=()\[\]"/]+' # so that "hop" finds features.mel.hop
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true

not_in_nav: repository/
nav:
  - Start:
      - Home: index.md
      - install.md
      - tutorial.md
      - repository/examples/README.md
  - Make a voice:
      - voice.md
      - segmenting.md
      - audit.md
      - review.md
      - alignments.md
      - models.md
      - codecs.md
      - exports.md
  - Fine-tune a recogniser:
      - fine-tuning.md
      - whisper.md
      - recognisers.md
      - trainers.md
      - augmentation.md
      - languages.md
      - mixing.md
  - Move from a pipeline:
      - moving.md
      - fastpitch.md
      - tensorflow-tts.md
      - nemo.md
      - deepspeech.md
      - icefall.md
      - identify.md
  - Go to scale:
      - scaling.md
      - size.md
      - object-storage.md
      - streaming.md
      - ray.md
      - performance.md
  - Reference:
      - Input: [corpora.md, recordings.md, shards.md, audio.md, columns.md]
      - Features: [recipes.md, text.md, pitch.md, functions.md]
      - Stores and batches: [store.md, loader.md]
      - Look-up: [commands.md, api.md, format.md, glossary.md]
  - The project:
      - repository/CHANGELOG.md
      - architecture.md
      - repository/CONTRIBUTING.md
