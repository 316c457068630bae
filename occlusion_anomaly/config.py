"""The plugin's config keys, all under ``cfg.OCCLUSION_ANOMALY``, and the configs that ship with it."""

from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import yaml
from detectron2 import modeling
from detectron2.config import CfgNode, get_cfg
from detectron2.utils.file_io import PathManager
from iopath.common.file_io import g_pathmgr

from .data.extraction.segmenter import DEFAULT_SEGMENTER
from .errors import FileError, InputError
from .postprocessing.config import DEFAULTS

DEFAULT_CONFIG = "oriented_R_18_narrow.yaml"

# iopath, which opens Detectron2's files, has a telemetry hook.
PathManager.set_logging(False)
g_pathmgr.set_logging(False)


def add_occlusion_anomaly_config(cfg: CfgNode) -> None:
    """Add the plugin's keys to a Detectron2 config and register its modules."""
    from . import modeling as _  # noqa: F401  (the imports fill Detectron2's registries and catalogs)
    from .data.datasets import catalog  # noqa: F401
    from .modeling.postprocessing_keys import default_keys

    node = cfg.OCCLUSION_ANOMALY = CfgNode()
    # Run the networks in bfloat16 on CPUs that have instructions for it. CUDA follows SOLVER.AMP instead.
    node.CPU_BFLOAT16 = True
    # The names of the classes. If it is empty, they are those of the first dataset in DATASETS that has as many.
    node.CLASS_NAMES = []
    # The share of ResNet-18's channels that the two networks of the oriented model have. Below 1, the plugin's Trainer
    # prunes timm:// weights to fit, on the first training images.
    node.WIDTH = 1.0
    # Unless it is 0, it replaces WIDTH where the measured crop has under half of SCENES.CROP_PIXELS.
    node.SMALL_PART_WIDTH = 0.0

    # Measured from the training photos when SCENES.ENABLED is set and IMAGE_SCALE is 0.
    node.PARTS = CfgNode()
    # Network pixels per photo pixel. At 0 the model takes images at the size that it is given them.
    node.PARTS.IMAGE_SCALE = 0.0
    # Per class, in network pixels: the extent along and across the part's axis, and the area.
    node.PARTS.LENGTHS = []
    node.PARTS.WIDTHS = []
    node.PARTS.AREAS = []
    # Per class: how many times the part looks the same in a full turn. 24 stands for round.
    node.PARTS.SYMMETRIES = []

    # Train on piles built from cut-outs (SceneMapper), not on the dataset's own images (RotatePasteMapper).
    node.SCENES = CfgNode()
    node.SCENES.ENABLED = False
    # Parts are scaled so that an upright crop has about this many pixels, or fewer if the photos have fewer.
    node.SCENES.CROP_PIXELS = 26000
    # SAM 2.1, which cuts parts out of photos and boxes: a name on the Hugging Face hub, or a folder.
    # If it is empty, colour alone does that, which needs a plain background that no piece of a part resembles.
    node.SCENES.SEGMENTER = DEFAULT_SEGMENTER
    # Side of a scene, in network pixels.
    node.SCENES.SIZE = 448
    # Share of scenes that show an empty belt.
    node.SCENES.EMPTY = 0.02
    # `fit`: share of the scenes in the second half of training that are real ones, if there are any.
    node.SCENES.REAL = 0.15

    node.ROTATION = CfgNode()
    node.ROTATION.ENABLED = False
    # Angles are multiples of STEP degrees, plus up to JITTER degrees either way.
    node.ROTATION.STEP = 15.0
    node.ROTATION.JITTER = 0.0
    # Grow the image so that its corners stay in view. Parts keep their size either way.
    node.ROTATION.EXPAND = False

    node.PASTE = CfgNode()
    node.PASTE.ENABLED = False
    # Fewest and most parts pasted into one image.
    node.PASTE.COUNT = (1, 4)
    # Strengths of the light that varies over a part, of its shadow and of its tilt. 0 turns one off.
    node.PASTE.SHADING = 1.0
    node.PASTE.SHADOW = 1.0
    node.PASTE.TILT = 1.0
    # Share of images whose parts lie side by side, not on each other. Most of those show no line between parts.
    node.PASTE.CONTACT = 0.0
    # Share of pasted parts that are mirrored, as a dark band, in what lies beneath them.
    node.PASTE.REFLECTIONS = 0.0
    # Share of pasted parts that get other glints, or more of their own specks. Neither is a defect.
    node.PASTE.BLEMISHES = 0.0
    # Share of pasted good parts that get synthetic defects, and so count as defective.
    node.PASTE.DAMAGE = 0.0
    # The kinds of those, by their names in data/synthesis/defects.py, each as often as it is listed. Empty means all.
    node.PASTE.DEFECTS = []
    # Share of piles that get a synthetic foreign object too. It covers parts, and has no label.
    node.PASTE.FOREIGN = 0.0

    # OrientedProposalGenerator.
    node.PROPOSALS = CfgNode()
    # It sees the image shrunk by this factor. The upright head crops from the unshrunk one.
    # build_downscaling_resnet_fpn_backbone does likewise for an R-CNN.
    node.PROPOSALS.DOWNSCALE = 2
    # build_shallow_resnet_backbone: how many of ResNet-18's two blocks each of its first three stages keeps.
    node.PROPOSALS.BLOCKS = [1, 1, 1]
    node.PROPOSALS.CHANNELS = 96
    node.PROPOSALS.SCORE_THRESH = DEFAULTS.proposal_thresh

    node.HEAD = CfgNode()
    # A name in ANOMALY_HEAD_REGISTRY: "UnclassifiedHead" or "UprightHead".
    node.HEAD.NAME = "UnclassifiedHead"
    # Detections of any class whose masks overlap by more than this IoU are one object.
    node.HEAD.MASK_NMS_THRESH = DEFAULTS.mask_nms_thresh
    # UnclassifiedROIHeads: the RPN probability from which a proposal is an object though no class accepts it.
    node.HEAD.OBJECTNESS_THRESH = 0.9
    # UnclassifiedROIHeads: the classes that count as good, by index. Empty means all. COCO's fork is 42.
    node.HEAD.GOOD_CLASSES = []
    # UnclassifiedHead: a learned branch decides whether a class accepts an object, in place of Mask R-CNN's classifier.
    # It needs an FPN and the PARTS keys, and takes the keys of UprightHead too.
    node.HEAD.BRANCH = False
    # UprightHead: the crop's (width, height), multiples of 16, and the length that a part has in it.
    # They are measured along with PARTS.
    node.HEAD.CROP_SIZE = (192, 96)
    node.HEAD.PART_LENGTH = 160.0
    # UprightHead: its trunk's depth, as in PROPOSALS.BLOCKS.
    node.HEAD.BLOCKS = [1, 1, 1]
    # UprightHead: the anomaly score is the mean of this many of the defect map's highest cells.
    node.HEAD.SCORE_CELLS = 4
    # UprightHead: ResNet-18 weights for its trunk, loaded when MODEL.WEIGHTS has none for it.
    node.HEAD.WEIGHTS = "timm://resnet18.a1_in1k"

    node.VERDICT = CfgNode()
    # A part whose anomaly score is above this is defective. Scores are log odds; `fit` calibrates the value.
    node.VERDICT.THRESHOLD = DEFAULTS.rule.threshold
    # A part passes only if its score is at least this far below the threshold. In between it is unsure.
    node.VERDICT.UNSURE_MARGIN = DEFAULTS.rule.unsure_margin
    # A part with no defect in sight is hidden, not good, when less than this share of it shows.
    node.VERDICT.MIN_VISIBLE = DEFAULTS.rule.min_visible

    # The other fields of postprocessing/config.py, in capitals. They are explained there.
    node.POSTPROCESSING = default_keys()

    # The UltralyticsYOLO baseline: version 2 or 3, and the share of its channels that it keeps.
    node.YOLO = CfgNode()
    node.YOLO.VERSION = 3
    node.YOLO.WIDTH = 1.0

    node.SOLVER = CfgNode()
    # "SGD" is Detectron2's optimizer; the others are "AdamW" and "Muon".
    node.SOLVER.OPTIMIZER = "SGD"
    # AdamW and Muon: the learning rate of the ResNet under an FPN, as a share of SOLVER.BASE_LR.
    # Unless it is 1, Muon leaves that ResNet to AdamW.
    node.SOLVER.RESNET_LR_FACTOR = 1.0
    # Batch norm keeps its statistics fixed over this last share of training, as it will at inference.
    node.SOLVER.FROZEN_NORM_SHARE = 0.0


def config_file(name: str) -> str:
    """The path of a config that ships with the plugin, such as ``"mask_rcnn_R_101_FPN.yaml"``."""
    package = Path(__file__).parent
    installed = package / "configs"  # setup.py puts the checkout's configs/ here
    return str((installed if installed.is_dir() else package.parent / "configs") / name)


def load_config(path: str | Path, overrides: Sequence[Any] = (), *, with_bases: bool = True) -> CfgNode:
    """Detectron2's defaults and the plugin's, under a YAML file, under ``KEY VALUE`` overrides.

    A file from elsewhere is read without ``_BASE_``, which could name any other file or a URL.
    """
    cfg = get_cfg()
    add_occlusion_anomaly_config(cfg)
    if not Path(path).is_file():
        raise FileError(path, "no such config file")
    try:
        if with_bases:
            cfg.merge_from_file(str(path), allow_unsafe=False)
        else:
            cfg.merge_from_other_cfg(CfgNode(yaml.safe_load(Path(path).read_bytes())))
    except (
        KeyError,
        ValueError,
        TypeError,
        AttributeError,
        AssertionError,
        OSError,
        RecursionError,
        yaml.YAMLError,
    ) as error:
        raise FileError(path, f"not a valid config: {error}") from None
    try:
        cfg.merge_from_list(list(overrides))
    except (ValueError, AssertionError) as error:
        raise InputError(f"bad config override: {error}") from None
    for key, choices in _choices().items():
        if (value := attrgetter(key)(cfg)) not in choices:
            raise FileError(path, f"{key} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return cfg


def _choices() -> dict[str, list[str]]:
    """Detectron2 would take any other format for BGR, and end in a traceback at any other name."""
    from .modeling import ANOMALY_HEAD_REGISTRY

    return {
        "INPUT.FORMAT": ["BGR", "RGB"],
        "MODEL.META_ARCHITECTURE": list(dict(modeling.META_ARCH_REGISTRY)),
        "MODEL.BACKBONE.NAME": list(dict(modeling.BACKBONE_REGISTRY)),
        "MODEL.PROPOSAL_GENERATOR.NAME": list(dict(modeling.PROPOSAL_GENERATOR_REGISTRY)),
        "MODEL.ROI_HEADS.NAME": ["", *dict(modeling.ROI_HEADS_REGISTRY)],
        "OCCLUSION_ANOMALY.HEAD.NAME": list(dict(ANOMALY_HEAD_REGISTRY)),
    }


def dump_config(cfg: CfgNode) -> str:
    """YAML of all plugin keys and the changed stock keys. A full dump from Detectron2's main does not load on 0.6."""

    def changed(node: CfgNode, defaults: CfgNode) -> dict[str, Any]:
        return {
            key: changed(value, defaults.get(key, {})) if isinstance(value, CfgNode) else value
            for key, value in node.items()
            if value != defaults.get(key)
        }

    return yaml.safe_dump({**changed(cfg, get_cfg()), "VERSION": cfg.VERSION})
