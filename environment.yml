# The CPU environment that `make` creates. conda-forge builds Detectron2 for x86-64 only.
name: occlusion-anomaly
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6=cpu*
  - pytorch=2.10=cpu_mkl*
  - torchvision=0.25=cpu*
  - numpy=2.4
  - pillow=12.3
  - pycocotools=2.0.11
  - jinja2=3.1
  - matplotlib-base=3.10
  - setuptools=81
  - pip
  - pip:
      - av==19.2.0
      - huggingface_hub==2.9.0
      - msgspec==0.23.0
      - nncf==3.4.0
      - onnx==1.24.0
      - opencv-python-headless==5.1.0.95
      - openvino==2026.5.1
      - safetensors==0.8.0
      - simplejpeg==1.9.0
      - transformers==5.27.1
      - mypy==2.5.0
      - onnxruntime==1.32.0
      - pytest==9.2.0
      - pytest-xdist==3.9.0
      - ruff==0.17.8
