site_name: proxicausal
site_description: Causal effects when the confounder, or the treatment itself, was never measured
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
validation:
  anchors: warn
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
  - Worked studies:
      - Heart catheterisation: heart-catheterisation.md
      - Prescription codes as proxies: prescription-codes.md
      - Texts as proxies: two-texts.md
  - Two kinds of proxy:
      - An average effect: methods/linear.md
      - Weights and double robustness: methods/doubly-robust.md
      - Learned covariates, and who benefits: methods/learned.md
      - Dose-response curves: methods/kernel.md
      - Rate and odds ratios: methods/regression.md
      - Distributions and quantiles: methods/distribution.md
      - Survival: methods/survival.md
      - Hazard differences: methods/additive-hazards.md
      - Treatment over time: methods/longitudinal.md
      - Mediation: methods/mediation.md
      - Vaccine effectiveness: methods/test-negative.md
      - Categorical proxies: methods/discrete.md
      - Many proxies: methods/many-proxies.md
  - Fewer proxies, or doubtful ones:
      - A pool of candidates: methods/pool.md
      - Proxies among many treatments: methods/select-proxies.md
      - Identification from a graph: methods/identify.md
      - One proxy only: methods/negative-control.md
      - Many negative controls: methods/calibration.md
      - Parallel outcomes: methods/parallel-outcomes.md
      - Instruments: methods/instrumental.md
  - Your data:
      - Tables and files: data.md
      - Panels, series and surveys: dependent-rows.md
      - Missing cells: methods/imputation.md
      - Death, dropout and missing outcomes: methods/dropout.md
      - Large data: large-data.md
  - Your results:
      - Results and reports: results.md
      - Safeguards: safeguards.md
  - Evidence:
      - Real benchmarks: real-benchmarks.md
      - Validation: validation.md
      - Benchmarks: benchmarks.md
  - Look-up:
      - The command line: command-line.md
      - Reference: reference.md
      - Theory: theory.md
      - Architecture: architecture.md
