"""What an install asks for, and what `fit` checks before it trains."""

import os
import runpy
import subprocess
import sys
from types import SimpleNamespace

import pytest
import setuptools
import torch
from conftest import INSTANT, MODEL, PILES, ROOT, cli
from packaging.requirements import Requirement

from occlusion_anomaly.baselines import yolo
from occlusion_anomaly.engine.solver import build_optimizer
from occlusion_anomaly.inference.openvino_backend import block_telemetry


def requirements(monkeypatch, installed):
    found = [SimpleNamespace(metadata={"Name": name}, version=version) for name, version in installed.items()]
    monkeypatch.setattr("importlib.metadata.distributions", lambda **_: found)
    monkeypatch.setattr(setuptools, "setup", (options := {}).update)
    runpy.run_path(str(ROOT / "setup.py"))
    return {each.name: each.specifier for each in map(Requirement, options["install_requires"])}


def test_an_install_leaves_a_detectron2_environments_opencv_numpy_and_pillow(monkeypatch):
    versions = {"torch": "2.5.1", "numpy": "1.26.4", "Pillow": "9.5.0", "opencv_python": "4.10.0.84"}
    wanted = requirements(monkeypatch, versions)
    assert [name for name in wanted if "opencv" in name] == ["opencv-python"]
    assert [each in wanted["numpy"] for each in ("1.26.4", "2.0")] == [True, False]
    assert [each in wanted["pillow"] for each in ("9.5.0", "10.0")] == [True, False]


def test_a_line_pc_gets_nothing_that_only_fit_needs(monkeypatch):
    wanted = requirements(monkeypatch, {})
    assert "opencv-python-headless" in wanted
    assert not wanted.keys() & {"nncf", "onnx", "onnxruntime", "transformers", "torch"}


def test_a_torch_that_cannot_export_is_refused_before_any_photo_is_read(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(torch, "__version__", "2.3.1+cu121")
    assert cli("fit", tmp_path / "absent", "--out", tmp_path / "model") == 2
    assert "torch 2.5 or later" in capsys.readouterr().err


def test_a_cpu_that_openvino_refuses_is_one_line(monkeypatch, tmp_path, capsys):
    def refuse(*_):
        raise RuntimeError("Exception from core.cpp:\nthe CPU plugin needs AVX2")

    block_telemetry()
    monkeypatch.setattr("openvino.Core.compile_model", refuse)
    assert cli("inspect", MODEL, PILES[0], "--out", tmp_path) == 2
    assert "(the CPU plugin needs AVX2); without AVX2, install" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["AdamW", "Muon"])
def test_the_optimizers_leave_torch_its_fast_kernels(instant_cfg, name):
    instant_cfg.OCCLUSION_ANOMALY.SOLVER.OPTIMIZER = name
    assert build_optimizer(instant_cfg, torch.nn.Conv2d(1, 1, 1)).defaults["fused"] is not False


def test_workers_hand_over_batches_without_shared_memory():
    """In a process of its own, since workers are forked."""
    program = f"""
import torch
from occlusion_anomaly.config import load_config
from occlusion_anomaly.data.loader import training_batches
cfg = load_config({INSTANT!r}, ["DATALOADER.NUM_WORKERS", 1])
image = next(training_batches(cfg, [dict()], lambda _: dict(image=torch.ones(3)), 0))[0]["image"]
assert (image.tolist(), image.is_shared()) == ([1, 1, 1], False)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_ultralytics_is_told_to_stay_offline_in_the_word_that_every_release_reads(monkeypatch):
    monkeypatch.setenv("YOLO_OFFLINE", "")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(yolo, "import_module", lambda _: os.environ["YOLO_OFFLINE"])
    assert yolo.ultralytics_tasks() == "true"
