import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from conftest import MODEL, PILES, cli

from occlusion_anomaly import Inspector, export
from occlusion_anomaly.deploy import export as export_module
from occlusion_anomaly.deploy.export import BOUNDS, differences
from occlusion_anomaly.inference.openvino_backend import Graph, block_telemetry
from occlusion_anomaly.inference.torch_backend import as_predictor, load_network
from occlusion_anomaly.postprocessing import proposal_decoder


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The sample, with only six of its scenes to check the graphs on."""
    folder = shutil.copytree(MODEL, tmp_path_factory.mktemp("source") / "model")
    strip = cv2.imread(str(folder / "scenes.jpg"))
    cv2.imwrite(str(folder / "scenes.jpg"), strip[: 6 * strip.shape[1]])
    return folder


@pytest.fixture(scope="module")
def exact(source, tmp_path_factory):
    return export(source, tmp_path_factory.mktemp("export") / "float", precision="float")


@pytest.fixture(scope="module")
def reference(inspector):
    cfg, model = load_network(MODEL, inspector.manifest, "cpu")
    model.detector.cpu_bfloat16 = False
    return as_predictor(cfg, model)


def test_float_graphs_give_pytorchs_parts_for_any_count_and_size(exact, reference, pile):
    one = cv2.imread(str(min((MODEL.parent / "good").iterdir())))
    many = np.tile(pile[120:520, 120:520], (2, 7, 1))
    runtime = Inspector(exact).predictor
    for image, fewest, most in ((pile[:37, :3], 0, 0), (one, 1, 1), (pile[:601, :577], 4, 9), (many, 65, 135)):
        expected, actual = reference(image), runtime(image)
        assert fewest <= len(actual) <= most
        assert max(differences([expected], [actual]).values()) < 0.01


def test_int8_graphs_stay_within_the_bounds_on_real_piles(reference, tmp_path):
    assert cli("export", MODEL, "--out", tmp_path / "int8", "--precision", "int8") == 0
    assert not (tmp_path / "int8/weights.pth").exists()
    images, runtime = [cv2.imread(str(path)) for path in PILES], Inspector(tmp_path / "int8").predictor
    metrics = differences(list(map(reference, images)), list(map(runtime, images)))
    assert all(metrics[name] <= 1.5 * bound for name, bound in BOUNDS.items())


def test_graphs_that_judge_differently_are_refused_with_the_figures(source, tmp_path, monkeypatch, capsys):
    def spoiled(model, feeds, build=export_module.float_graphs):
        model.anomaly_head.network.predictor.weight[8] *= 2
        return build(model, feeds)

    monkeypatch.setattr(export_module, "float_graphs", spoiled)
    assert cli("export", source, "--out", tmp_path / "out", "--precision", "float") == 2
    assert "mean_score_change" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_export_never_replaces_a_trained_model(capsys):
    assert cli("export", MODEL, "--out", MODEL, "--overwrite") == 2
    assert "trained model" in capsys.readouterr().err


def test_the_graphs_run_in_onnx_runtime(exact, inspector, pile):
    block_telemetry()
    import onnxruntime

    width, height = inspector.manifest.graphs.cropper.crop_size
    crops = np.stack([pile[top : top + height, 100 : 100 + width] for top in (100, 250, 300)])
    outside = np.zeros((3, 1, height // 4, width // 4), np.float32)
    for name, feed in (("finder", {"image": pile[None, :480]}), ("head", {"crops": crops, "outside": outside})):
        for folder, tolerance in ((exact, 1e-3), (MODEL, 0.2)):
            graph = (folder / f"{name}.onnx").read_bytes()
            theirs = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"]).run(None, feed)
            for first, second in zip(Graph(graph)(*feed.values()), theirs, strict=True):
                assert np.abs(first - second).mean() < tolerance


def test_searching_in_tiles_finds_the_same_parts(exact, pile, monkeypatch):
    runtime, image = Inspector(exact).predictor, np.tile(pile, (2, 2, 1))
    whole = runtime(image)
    monkeypatch.setattr(proposal_decoder, "TILE", 144)  # seams through the piles
    assert max(differences([whole], [runtime(image)]).values()) < 0.05


def test_an_exported_model_imports_no_torch_and_no_telemetry(exact, tmp_path):
    script = f"""
import sys
from occlusion_anomaly.cli import main
main(["evaluate", {str(exact)!r}, {str(PILES[0].parents[1] / "labels.json")!r}, "--out", {str(tmp_path)!r}])
sys.exit(str([name for name in ("torch", "detectron2", "openvino_telemetry") if sys.modules.get(name)]))"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.endswith("[]\n")
    assert (tmp_path / "metrics.json").is_file()


def test_onnx_runtime_writes_no_device_id(tmp_path):
    script = (
        "from occlusion_anomaly.inference.openvino_backend import block_telemetry as b; b(); import onnxruntime as o"
    )
    script += f"; o.InferenceSession({str(MODEL / 'head.onnx')!r}, providers=['CPUExecutionProvider'])"
    subprocess.run([sys.executable, "-c", script], check=True, env={"HOME": str(tmp_path)})
    assert not list(tmp_path.rglob("*"))
