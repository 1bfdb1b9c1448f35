# `make docs` builds site/. It lies as deep as docs/, so links to the sources work from both.
site_name: ctorch
use_directory_urls: false
strict: true
exclude_docs: |
  *.py*
  requirements.txt
hooks: [docs/api_pages.py]
extra_css: [style.css]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.tabs, toc.follow]

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  nav: {omitted_files: warn}
  links:
    anchors: warn
    unrecognized_links: ignore
    not_found: ignore # tests/test_docs.py checks these, the links to the sources too

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/api_signatures.py]
            filters: ["!^_"]
            heading_level: 1
            members_order: alphabetical
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Guides:
      - Starting:
          - guides/installing.md
          - guides/tutorial.md
          - guides/from-pytorch.md
          - guides/libraries.md
          - guides/language-model.md
      - Training:
          - guides/training.md
          - guides/files.md
          - guides/checkpoints.md
          - guides/loaders.md
          - guides/plans.md
          - guides/debugging.md
          - guides/distributed.md
      - Tensors and gradients:
          - guides/autograd.md
          - guides/transforms.md
          - guides/signals.md
          - guides/sparse.md
          - guides/distributions.md
          - guides/subclasses.md
          - guides/dlpack.md
      - Devices and serving:
          - guides/cpu.md
          - guides/cuda.md
          - guides/opencl.md
          - guides/onnx.md
          - guides/npu.md
          - guides/c-api.md
  - Reference:
      - reference/differences.md
      - reference/performance.md
      - reference/compiling.md
      - reference/loading.md
      - reference/file-format.md
  - Extending:
      - extending/devices.md
      - extending/plan-compilers.md
      - extending/cpu-kernels.md
  - Internals:
      - internals/architecture.md
      - internals/cpu-plugin.md
      - internals/cuda-plugin.md
