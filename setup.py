"""Detectron2 and torch are not listed: they depend on the user's CUDA, and Detectron2 is not on PyPI."""

import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent

setup(
    name="occlusion-anomaly",
    version=re.findall(r'__version__ = "(.+)"', (HERE / "occlusion_anomaly/__init__.py").read_text("utf-8"))[0],
    description="Find every part in a pile and call it good, defective, hidden or unsure: a Detectron2 plugin",
    long_description=(HERE / "README.md").read_text("utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=[*find_packages(include=["occlusion_anomaly*"]), "occlusion_anomaly.configs"],
    package_dir={"occlusion_anomaly.configs": "configs"},
    package_data={
        "occlusion_anomaly": ["py.typed", "sample/**/*", "visualization/templates/*"],
        "occlusion_anomaly.configs": ["**/*.yaml"],
    },
    include_package_data=False,
    install_requires=[
        "huggingface_hub>=0.23",
        "jinja2>=3.1",
        "matplotlib>=3.6",
        "msgspec>=0.19",
        "nncf>=3.0",
        "numpy>=1.24",
        "onnx>=1.17",
        "onnxruntime>=1.20",
        "opencv-python-headless>=4.8",
        "openvino>=2025.1",
        "pillow>=10.1",
        "pycocotools>=2.0.7",
        "pyyaml>=6",
        "safetensors>=0.4",
        "tabulate>=0.9",
        "tqdm>=4.60",
        "transformers>=4.56",
    ],
    extras_require={
        "baselines": ["ultralytics>=8.4,<8.5"],
        "patchcore": ["anomalib>=2.0"],
    },
    entry_points={"console_scripts": ["occlusion-anomaly = occlusion_anomaly.cli:main"]},
)
