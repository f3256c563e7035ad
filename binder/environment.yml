name: pepe-nb
channels:
  - conda-forge
dependencies:
  - python=3.12 # Binder's default is too old for pepe_nb
  - pip
