from pathlib import Path

from conftest import INSTANT, write_photos
from detectron2.data import DatasetCatalog

from occlusion_anomaly.config import load_config
from occlusion_anomaly.data.datasets.catalog import register_config_datasets


def test_the_training_data_never_holds_a_folders_test_images(tmp_path):
    folders = [str(tmp_path / batch / "key") for batch in ("monday", "tuesday")]
    for folder in folders:
        write_photos(Path(folder, "train/good"), 3)
        write_photos(Path(folder, "test/good"), 2)
    cfg = load_config(INSTANT, ["DATASETS.TRAIN", folders, "DATASETS.TEST", folders[:1]])
    for _ in range(2):  # a saved config names the same splits
        register_config_datasets(cfg)
        for names, split, count in ((cfg.DATASETS.TRAIN, "train", 6), (cfg.DATASETS.TEST, "test", 2)):
            found = [Path(record["file_name"]).parts[-3] for name in names for record in DatasetCatalog.get(name)]
            assert found == [split] * count
