"""Whether this environment can export a model, so that `fit` does not find out only after it has trained."""

from importlib import import_module

from packaging.version import Version

from ..errors import InputError
from ..inference.openvino_backend import block_telemetry

#: The oldest releases that work. torch's exporter has had the argument ``dynamo`` since 2.5.
FLOAT_PACKAGES = {"torch": "2.5", "onnx": "1.17", "openvino": "2025.1"}
INT8_PACKAGES = {"onnxruntime": "1.20", "nncf": "3.5"}


def check_packages(precision: str) -> None:
    """They are imported, since one that was built for another NumPy is there and still fails."""
    block_telemetry()
    for name, oldest in (FLOAT_PACKAGES | ({} if precision == "float" else INT8_PACKAGES)).items():
        try:
            version = Version(import_module(name).__version__.partition("-")[0])
        except ImportError as error:
            raise InputError(f"{name} cannot be imported ({error}); run pip install '.[fit]' in a checkout") from None
        if version.release < Version(oldest).release:
            raise InputError(f"exporting a model needs {name} {oldest} or later, and this is {version}")
