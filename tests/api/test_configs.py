import shutil

from mmengine.registry import DATASETS

from rs_plugins.api import configs
from tests import stock


def test_a_stock_config_still_learns_from_difficult_objects(tiny_data, tmp_path):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    (data / "train/labelTxt/blank.txt").write_text("0 0 9 0 9 9 0 9 ship 1")
    config = stock.small_config(tmp_path, stock.ORIENTED_RCNN)
    configs.use_data(config, "train", data)
    sample = DATASETS.build(dict(configs.dataset_of(config, "train"), pipeline=[]))[0]
    assert sample["img_id"] == "blank"
    assert [each["ignore_flag"] for each in sample["instances"]] == [0]
