ENV := .conda
BIN := $(ENV)/bin
CONDA := $(firstword $(shell command -v micromamba; command -v mamba; command -v conda; true) $(MAMBA_EXE) $(CONDA_EXE))
# Detectron2 lists an old release of the formatter black as a requirement, which it never imports. pip would call
# its absence an ERROR. It reads this variable as the value of "warn about conflicts".
export PIP_NO_WARN_CONFLICTS := 0

.PHONY: demo test test-plain lint env

demo: env
	$(BIN)/occlusion-anomaly demo

test: env
	$(MAKE) --jobs 2 lint test-plain
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# The built package judges the sample in an environment that has neither torch nor Detectron2, on the newest Python
# for which the `fit` extra has builds.
test-plain: env
	rm -rf build
	"$(CONDA)" create --yes --quiet --prefix "$(CURDIR)/build/plain" --override-channels --channel conda-forge \
		python=$(shell cat .python-version) pip
	build/plain/bin/python -m pip install --quiet .
	! build/plain/bin/python -m pip show --quiet torch detectron2
	cd build/plain && bin/occlusion-anomaly demo --no-progress

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

env: $(ENV)/.installed

$(ENV)/.created: environment.yml
	$(if $(CONDA),,$(error Install micromamba (https://mamba.readthedocs.io), mamba or conda, then run make again))
	rm -rf $(ENV)
	CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$(CONDA)" env create --quiet --prefix "$(CURDIR)/$(ENV)" --file environment.yml
	touch $@

$(ENV)/.installed: $(ENV)/.created setup.py
	$(BIN)/python -m pip install --quiet --no-build-isolation --editable '.[fit,serve]'
	$(BIN)/python -m pip install --quiet --no-deps ultralytics==8.4.277  # its own would bring a second OpenCV
	touch $@
