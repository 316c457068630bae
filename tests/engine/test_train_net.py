"""The plugin inside Detectron2 pipelines: a stock script, and the scripts in tools/."""

import json
import os
import re
import shutil
import subprocess
import sys

import cv2
import pytest
import torch
from conftest import INSTANT, MODEL, PILES, ROOT, SAMPLE, cli, results_in
from detectron2.config import get_cfg
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultPredictor

from occlusion_anomaly import VERDICTS, Inspector, add_occlusion_anomaly_config, calibrate, config_file
from occlusion_anomaly.config import load_config


def run_tool(name, *arguments, status=0):
    command = [sys.executable, ROOT / "tools" / name, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"})
    assert done.returncode == status, done.stdout[-2000:] + done.stderr[-3000:]
    return done.stdout + done.stderr


def train_net(coco_file, out, *flags, options=(), status=0):
    data = ["--train-data", coco_file, "--test-data", coco_file]
    settings = ["OUTPUT_DIR", out, "SEED", 3, "MODEL.DEVICE", "cpu", *options]
    return run_tool("train_net.py", "--config-file", INSTANT, *data, *flags, *settings, status=status)


@pytest.fixture(scope="module")
def trained(coco_file, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    return out, train_net(coco_file, out)


def test_the_documented_lines_give_a_stock_script_verdicts(coco_file, tmp_path):
    script = re.search(r"```python\n(.*?)```", (ROOT / "docs/plugin.md").read_text(), re.DOTALL)[1]
    assert 0 < script.count("# plugin") <= 5
    register_coco_instances("my_parts", {}, str(coco_file), str(coco_file.parent))
    stock = tmp_path / "my_mask_rcnn.yaml"
    lines = (ROOT / "configs/Base-RCNN-FPN.yaml").read_text().split("OCCLUSION_ANOMALY")[0]
    base = lines.replace("OcclusionAnomalyRCNN", "GeneralizedRCNN").replace("UnclassifiedROI", "StandardROI")
    (tmp_path / "base.yaml").write_text(base.replace("coco_2017_train_with_fork", "my_parts"))
    tiny = (ROOT / "configs/quick_schedules/mask_rcnn_R_18_FPN_instant.yaml").read_text().split("OCCLUSION_ANOMALY")[0]
    tiny = tiny.replace("../Base-RCNN-FPN.yaml", "base.yaml").replace("MODEL:\n", "MODEL:\n  DEVICE: cpu\n")
    tiny = tiny.replace("IMAGE: 16}", "IMAGE: 16, NUM_CLASSES: 2, SCORE_THRESH_TEST: 0.01}")
    stock.write_text(f"{tiny}  AMP: {{ENABLED: false}}\nDATASETS: {{TEST: []}}\nOUTPUT_DIR: {tmp_path}\nSEED: 1\n")
    torch.manual_seed(1)
    names = {}
    exec(script.replace("my_mask_rcnn.yaml", str(stock)).replace("pile.jpg", str(coco_file.parent / "0.png")), names)
    parts, instances = names["outputs"]["parts"], names["outputs"]["instances"]
    assert parts
    assert {part.category for part in parts} <= {"key", "block"}
    assert [part.verdict for part in parts] == [VERDICTS[index] for index in instances.pred_verdicts]
    assert instances.pred_masks.shape == (len(parts), 160, 160)


def test_training_prints_coco_ap_beside_our_figures(trained):
    out, log = trained
    assert all(f"copypaste: Task: {task}" in log for task in ("bbox", "localization", "anomaly"))
    assert list(out.glob("events.out.tfevents*"))
    assert json.loads((out / "inference/anomaly.json").read_text())["defective"] == 1


def test_a_resumed_run_ends_with_the_very_same_weights(trained, coco_file, tmp_path):
    first = trained[0]
    (tmp_path / "model_0000002.pth").write_bytes((first / "model_0000002.pth").read_bytes())
    (tmp_path / "last_checkpoint").write_text("model_0000002.pth")
    assert "from iteration 3" in train_net(coco_file, tmp_path, "--resume", options=["SEED", -1])
    whole, resumed = (torch.load(folder / "model_final.pth")["model"] for folder in (first, tmp_path))
    assert all(torch.equal(whole[key], resumed[key]) for key in whole)


def test_two_processes_train_and_evaluate_as_one_does(coco_file, tmp_path):
    def metrics():
        return [json.loads((tmp_path / f"inference/{name}.json").read_text()) for name in ("localization", "anomaly")]

    exact = ["OCCLUSION_ANOMALY.CPU_BFLOAT16", False, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.01, "SOLVER.BASE_LR", 1e-4]
    assert "World size: 2" in train_net(coco_file, tmp_path, "--num-gpus", 2, options=exact)
    together, record = metrics(), (tmp_path / "config.yaml").read_text()
    train_net(coco_file, tmp_path, "--eval-only", options=[*exact, "MODEL.WEIGHTS", tmp_path / "model_final.pth"])
    assert metrics() == together
    assert together[0]["parts"] == 7
    assert together[0]["best_box_iou"] > 0
    assert (tmp_path / "config.yaml").read_text() == record


def test_missing_weights_are_a_one_line_error(coco_file, tmp_path):
    log = train_net(coco_file, tmp_path, "--eval-only", options=["MODEL.WEIGHTS", "gone.pth"], status=2)
    assert "error: gone.pth" in log
    assert "Traceback" not in log


def test_the_lazy_config_trains_and_evaluates(coco_file, tmp_path):
    options = ["train.init_checkpoint=''", f"train.output_dir='{tmp_path}'", "train.max_iter=10", "train.batch_size=1"]
    options += ["train.num_workers=0", "train.device=cpu", "resize.max_size=64", "paste.draw_cutout.short_side=64"]
    options += ["model.backbone.bottom_up.stages.depth=50", "model.backbone.bottom_up.freeze_at=5", "optimizer.lr=1e-9"]
    options += ["model.pixel_std=[9999,9999,9999]", "model.roi_heads.batch_size_per_image=4"]
    options += ["test_mapper.augmentations.0.max_size=64", "model.proposal_generator.post_nms_topk=[10,10]"]
    config = config_file("mask_rcnn_R_101_FPN_lazy.py")
    run_tool("train_net.py", "--config-file", config, "--train-data", coco_file, "--test-data", coco_file, *options)
    checkpoint = torch.load(tmp_path / "model_final.pth")
    assert (checkpoint["iteration"], len(checkpoint["model"]["roi_heads.box_predictor.cls_score.bias"])) == (9, 3)
    assert json.loads((tmp_path / "inference/anomaly.json").read_text())["good"] == 6


@pytest.mark.parametrize(("source", "shape"), [("samples", (128, 256, 3)), ("predictions", (160, 160, 3))])
def test_visualize(trained, coco_file, tmp_path, source, shape):
    data = ["--train-data", coco_file, "--test-data", coco_file, "--count", 3, "--out", tmp_path]
    weights = ["MODEL.WEIGHTS", trained[0] / "model_final.pth"]
    run_tool("visualize.py", "--source", source, "--config-file", INSTANT, *data, *weights)
    assert [cv2.imread(str(path)).shape for path in tmp_path.glob("*.png")] == [shape] * 3


def test_a_fitted_folder_gives_the_same_parts_in_default_predictor():
    cfg = get_cfg()
    add_occlusion_anomaly_config(cfg)
    cfg.merge_from_file(str(MODEL / "config.yaml"))
    cfg.MODEL.WEIGHTS, cfg.MODEL.DEVICE = str(MODEL / "weights.pth"), "cpu"
    actual, expected = (
        DefaultPredictor(cfg)(cv2.imread(str(PILES[1])))["parts"],
        Inspector(MODEL, runtime="torch")(PILES[1]).parts,
    )
    assert [(p.verdict, p.category, p.pick_order) for p in actual] == [
        (p.verdict, "forks", p.pick_order) for p in expected
    ]
    assert [p.anomaly_score for p in actual] == pytest.approx([p.anomaly_score for p in expected], abs=0.15)


def test_eval_only_takes_a_fitted_folder_with_its_threshold(tmp_path):
    folder = shutil.copytree(MODEL, tmp_path / "model")
    manifest, coco = (json.loads(path.read_text()) for path in (folder / "model.json", SAMPLE / "piles/labels.json"))
    manifest["postprocessing"]["rule"]["threshold"] = -50
    (folder / "model.json").write_text(json.dumps(manifest))
    coco["images"] = [coco["images"][0] | {"file_name": str(PILES[0])}]
    coco["annotations"] = [each for each in coco["annotations"] if each["image_id"] == coco["images"][0]["id"]]
    (tmp_path / "labels.json").write_text(json.dumps(coco))
    arguments = ["--config-file", folder / "config.yaml", "--eval-only", "--test-data", tmp_path / "labels.json"]
    run_tool("train_net.py", *arguments, "MODEL.WEIGHTS", folder / "weights.pth", "OUTPUT_DIR", tmp_path / "out")
    metrics = json.loads((tmp_path / "out/inference/anomaly.json").read_text())
    assert (metrics["recall"], metrics["good_passed"], list(metrics["by_class"])) == (1, 0, ["forks"])


def test_the_commands_take_an_output_dir(trained, coco_file, good_keys, tmp_path, monkeypatch):
    folder = shutil.copytree(trained[0], tmp_path / "run")
    assert cli("evaluate", folder, coco_file, "--out", tmp_path / "out") == 0
    cfg = load_config(folder / "config.yaml", ["MODEL.WEIGHTS", str(folder / "model_final.pth")])
    expected = DefaultPredictor(cfg)(cv2.imread(str(coco_file.parent / "0.png")))["parts"]
    actual = results_in(tmp_path / "out")["images"][0]["parts"]
    assert [part["category"] for part in actual] == [part.category for part in expected] != []
    monkeypatch.setattr("occlusion_anomaly.inference.quality.conditions.SURE", 0)  # six steps make it sure of nothing
    threshold = calibrate(folder, good_keys)
    assert DefaultPredictor(cfg).model.calibrated.postprocessing.rule.threshold == threshold != 0
