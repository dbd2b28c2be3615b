# For conda, mamba and Windows. From this folder:
#   conda env create -f environment.yml
#   conda activate wmlib
#   jupyter lab notebooks
# The dependencies are listed once, in pyproject.toml.
name: wmlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[dev]
