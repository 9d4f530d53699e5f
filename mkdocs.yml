site_name: proxicausal
site_description: Causal effects when the confounder, or the treatment itself, was never measured
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
nav:
  - Start:
      - A first analysis: index.md
      - Which method fits my study?: choosing-a-method.md
      - How to choose proxies: choosing-proxies.md
      - A real study: heart-catheterisation.md
      - Prescription codes as proxies: prescription-codes.md
      - Texts as proxies: two-texts.md
  - Methods:
      - The linear bridge: methods/linear.md
      - Doubly robust effects: methods/doubly-robust.md
      - Rate and odds ratios: methods/regression.md
      - Survival: methods/survival.md
      - Hazard differences: methods/additive-hazards.md
      - Treatment over time: methods/longitudinal.md
      - Death, dropout and missing outcomes: methods/dropout.md
      - Multiple imputation: methods/imputation.md
      - Mediation: methods/mediation.md
      - Vaccine effectiveness: methods/test-negative.md
      - Categorical proxies: methods/discrete.md
      - Distributions and quantiles: methods/distribution.md
      - Dose-response curves: methods/kernel.md
      - Learned covariates, and who benefits: methods/learned.md
      - Many proxies: methods/many-proxies.md
      - One proxy only: methods/negative-control.md
      - Many negative controls: methods/calibration.md
      - Identification from a graph: methods/identify.md
      - Finding proxies: methods/select-proxies.md
      - A pool of candidates: methods/pool.md
      - Parallel outcomes: methods/parallel-outcomes.md
      - Instruments: methods/instrumental.md
  - Using it:
      - Tables and files: data.md
      - Panels, series and surveys: dependent-rows.md
      - Large data: large-data.md
      - Results and reports: results.md
      - The command line: command-line.md
      - Reference: reference.md
  - Evidence:
      - Real benchmarks: real-benchmarks.md
      - safeguards.md
      - Theory: theory.md
      - Validation: validation.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
