"""Detectron2 and torch are not listed: they depend on the user's CUDA, and Detectron2 is not on PyPI."""

import re
import sysconfig
from importlib.metadata import distributions
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
#: What the target environment has. pip hides that from the imports of a build, but not from these paths.
INSTALLED = {
    re.sub("[_.]", "-", str(each.metadata["Name"]).lower()): each.version
    for each in distributions(path=[sysconfig.get_path("purelib"), sysconfig.get_path("platlib")])
}
#: These all provide cv2, so a second one would overwrite the first.
OPENCV = ("opencv-python-headless", "opencv-python", "opencv-contrib-python-headless", "opencv-contrib-python")


def held(name: str, oldest: str) -> str:
    """Beside torch, a package stays at its major version: torch and Detectron2 may not work with the next."""
    beside_torch = "torch" in INSTALLED and name in INSTALLED
    return f"{name}>={oldest}" + (f",<{int(INSTALLED[name].split('.')[0]) + 1}" if beside_torch else "")


setup(
    name="occlusion-anomaly",
    version=re.findall(r'__version__ = "(.+)"', (HERE / "occlusion_anomaly/__init__.py").read_text("utf-8"))[0],
    description="Find every part in a pile and call it good, defective, hidden or unsure: a Detectron2 plugin",
    long_description=(HERE / "README.md").read_text("utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",  # that of conda-forge's newest Detectron2 for CUDA
    packages=[*find_packages(include=["occlusion_anomaly*"]), "occlusion_anomaly.configs"],
    package_dir={"occlusion_anomaly.configs": "configs"},
    package_data={
        "occlusion_anomaly": ["py.typed", "sample/**/*", "visualization/templates/*"],
        "occlusion_anomaly.configs": ["**/*.yaml"],
    },
    include_package_data=False,
    install_requires=[  # what a line PC needs
        "av>=14.1",
        "filelock>=3.10",
        "jinja2>=3.1",
        "matplotlib>=3.6",
        "msgspec>=0.19",
        held("numpy", "1.24"),
        next((name for name in OPENCV if name in INSTALLED), OPENCV[0]) + ">=4.6",
        "openvino>=2025.1",
        held("pillow", "9.1"),
        "pycocotools>=2.0.7",
        "pyyaml>=6",
        "simplejpeg>=1.7",
        "tabulate>=0.9",
        "tqdm>=4.60",
    ],
    extras_require={
        "fit": [
            "huggingface_hub>=0.23",
            "joblib>=1.3",
            "nncf>=3.5",
            "onnx>=1.17",
            "onnxruntime>=1.20",
            "packaging>=22",
            "safetensors>=0.4",
            "scikit-learn>=1.3",
            "transformers>=4.56",
        ],
        "serve": ["fastapi>=0.110", "prometheus_client>=0.20", "pymodbus>=3.17,<4", "uvicorn>=0.29"],
        "baselines": ["ultralytics>=8.4,<8.5"],
        "patchcore": ["anomalib>=2.9"],
    },
    entry_points={"console_scripts": ["occlusion-anomaly = occlusion_anomaly.cli:main"]},
)
