# The CPU environment that `make` creates. conda-forge builds Detectron2 for x86-64 only, and its newest CPU build is
# for Python 3.12 and torch 2.10. What needs no Detectron2 is tested on the Python in .python-version too.
name: occlusion-anomaly
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6=cpu*
  - pytorch=2.10=cpu_mkl*
  - torchvision=0.25=cpu*
  - numpy=2.5
  - pillow=12.3
  - pycocotools=2.0.11
  - jinja2=3.1
  - matplotlib-base=3.11
  - psutil
  - requests
  - setuptools=81
  - pip
  - pip:
      - av==19.2.0
      - fastapi==0.171.0
      - huggingface_hub==2.10.0
      - msgspec==0.23.0
      - nncf==3.5.0
      - onnx==1.24.0
      - opencv-python-headless==5.1.0.95
      - openvino==2026.5.1
      - prometheus_client==0.27.0
      - pymodbus==3.17.0
      - safetensors==0.8.0
      - simplejpeg==1.10.1
      - transformers==5.27.1
      - uvicorn==0.59.1
      - mypy==2.5.0
      - onnxruntime==1.32.0
      - playwright==1.66.1
      - pytest==9.2.0
      - pytest-xdist==3.9.0
      - ruff==0.17.9
