site_name: Tilewright
site_dir: build/site
use_directory_urls: false
strict: true
theme: readthedocs
hooks:
  - tools/site_hooks.py
markdown_extensions:
  - toc:
      permalink: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
# The hooks add the tutorials, and any page that is not listed here.
nav:
  - index.md
  - Describing:
      - expressions.md
      - loops.md
      - operators.md
      - gradients.md
  - Scheduling:
      - auto_scheduling.md
      - networks.md
      - schedules.md
      - tensorize.md
      - tuning.md
  - Running:
      - runtime.md
      - shipping.md
      - gpu.md
      - gpu_automatic.md
      - emulator.md
      - vulkan.md
      - cli.md
  - Other systems:
      - migration.md
      - tensorflow.md
      - tosa.md
      - popops.md
  - Reference:
      - operator_reference.md
      - semantics.md
      - math.md
      - special_functions.md
      - spirv_operations.md
      - safety.md
      - performance.md
      - architecture.md
