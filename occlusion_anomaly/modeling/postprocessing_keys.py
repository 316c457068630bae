"""The keys of a Detectron2 config that make up a `PostprocessingConfig`."""

from operator import attrgetter
from pathlib import Path

import msgspec
from detectron2.config import CfgNode
from msgspec import structs

from ..errors import FileError, InputError
from ..io.manifest import Manifest
from ..io.model_folder import MANIFEST, last_checkpoint, read_checked, read_manifest
from ..postprocessing.config import DEFAULTS, PostprocessingConfig
from ..postprocessing.proposal_decoder import ProposalDecoder

#: The fields whose keys stand beside the module that they belong to. The others are under POSTPROCESSING.
KEYS_ELSEWHERE = {
    "proposal_thresh": "OCCLUSION_ANOMALY.PROPOSALS.SCORE_THRESH",
    "score_thresh": "MODEL.ROI_HEADS.SCORE_THRESH_TEST",
    "mask_nms_thresh": "OCCLUSION_ANOMALY.HEAD.MASK_NMS_THRESH",
}
FITTED = ("rule", "outlines", "surfaces")  # only a model folder has these whole


def default_keys() -> CfgNode:
    fields = structs.asdict(DEFAULTS)
    return CfgNode({name.upper(): value for name, value in fields.items() if name not in (*FITTED, *KEYS_ELSEWHERE)})


def postprocessing_from_config(cfg: CfgNode) -> PostprocessingConfig:
    node = cfg.OCCLUSION_ANOMALY
    fields = {key.lower(): value for key, value in node.POSTPROCESSING.items()}
    fields |= {name: attrgetter(key)(cfg) for name, key in KEYS_ELSEWHERE.items()}
    rule = structs.asdict(DEFAULTS.rule) | {key.lower(): value for key, value in node.VERDICT.items()}
    try:
        return msgspec.convert({**structs.asdict(DEFAULTS), **fields, "rule": rule}, PostprocessingConfig)
    except msgspec.ValidationError as error:
        raise InputError(f"a post-processing key of the config is wrong: {error}") from None


def manifest_of_weights(cfg: CfgNode) -> Manifest | None:
    """The ``model.json`` beside MODEL.WEIGHTS, if it is theirs. VERDICT keys that are not at their defaults win."""
    weights = Path(cfg.MODEL.WEIGHTS)
    if not (weights.is_file() and weights.with_name(MANIFEST).is_file()):
        return None
    manifest = read_manifest(weights.parent)
    if Path(manifest.weights).stem != weights.stem or len(manifest.categories) != cfg.MODEL.ROI_HEADS.NUM_CLASSES:
        return None
    if weights.suffix == ".safetensors":
        raise FileError(weights, "Detectron2 cannot read this older model's weights; see the changelog")
    read_checked(weights.parent, manifest.weights, manifest)
    if last_checkpoint(weights.parent):  # a trainer's config has the other keys too
        fitted = {name: getattr(manifest.postprocessing, name) for name in FITTED}
        manifest = structs.replace(manifest, postprocessing=structs.replace(postprocessing_from_config(cfg), **fitted))
    keys = {key.lower(): value for key, value in cfg.OCCLUSION_ANOMALY.VERDICT.items()}
    return manifest.with_rule(**{name: value for name, value in keys.items() if value != getattr(DEFAULTS.rule, name)})


def without_postprocessing(cfg: CfgNode) -> CfgNode:
    """A copy for a model folder, whose ``model.json`` alone holds these values."""
    cfg = cfg.clone()
    for key in (*KEYS_ELSEWHERE.values(), "OCCLUSION_ANOMALY.VERDICT", "OCCLUSION_ANOMALY.POSTPROCESSING"):
        parent, _, name = key.rpartition(".")
        del attrgetter(parent)(cfg)[name]
    return cfg


def decoder_from_config(cfg: CfgNode) -> ProposalDecoder:
    parts, downscale = cfg.OCCLUSION_ANOMALY.PARTS, cfg.OCCLUSION_ANOMALY.PROPOSALS.DOWNSCALE
    if not parts.LENGTHS:
        raise InputError("OCCLUSION_ANOMALY.PARTS is empty: call occlusion_anomaly.data.measure_parts(cfg) first")
    return ProposalDecoder(parts.LENGTHS, parts.WIDTHS, parts.AREAS, parts.SYMMETRIES, downscale)
