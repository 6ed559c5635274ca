"""Undersampling, and the whole job on a miniature xView."""

import json

import numpy as np
import pytest
import torch
from mmengine.registry import DATASETS, DefaultScope
from mmengine.structures import InstanceData

from rs_plugins import api
from rs_plugins.datasets.reading import read_scenes
from rs_plugins.engine import configs
from rs_plugins.engine.data.transforms import RandomUndersample
from rs_plugins.engine.networks import fitted_config
from rs_plugins.errors import InputError
from rs_plugins.formats.labels import xview
from rs_plugins.imagery.scene import read_image
from rs_plugins.models.common.assigner import SparseMaxIoUAssigner
from tests import stock
from tests.commands import call
from tests.layouts import write_geotiff
from tests.plans import planned

TYPE_IDS = {"plane": 12, "ship": 41, "truck": 18}


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        (dict(drop_prob=[0.8, 0]), [0.2, 1]),
        (dict(drop_prob={"Bus": 1}), [1, 0]),
        (dict(max_share=0.225), [0.5, 1]),
    ],
)
def test_each_class_is_dropped_at_its_own_rate(options, kept):
    labels = np.arange(8000) % 2
    sample = dict(
        gt_bboxes_labels=labels,
        gt_ignore_flags=np.arange(8000) < 2,
        class_counts=dict(car=90, bus=10),
    )
    ignored = RandomUndersample(**options)(sample)["gt_ignore_flags"]
    assert ignored[:2].all()
    assert [1 - ignored[labels == label].mean() for label in (0, 1)] == pytest.approx(
        kept, abs=0.03
    )


def test_an_unknown_class_is_refused():
    with pytest.raises(InputError, match="'cars'"):
        RandomUndersample({"cars": 0.5})(
            dict(gt_bboxes_labels=np.zeros(1), class_counts=dict(car=1))
        )


def test_a_dropped_object_is_neither_background_nor_in_the_way():
    def boxes(*rows):
        return InstanceData(bboxes=torch.tensor(rows).float(), labels=torch.zeros(len(rows)).long())

    car, dropped = [10, 10, 20, 20], boxes([0, 0, 100, 100], [200, 0, 206, 6])
    # The priors lie on a car inside a dropped lot, on that lot, nearest to a tiny dropped object,
    # and on nothing.
    priors = InstanceData(
        priors=boxes(car, [0, 0, 100, 80], [200, 0, 216, 16], [300, 0, 316, 16]).bboxes
    )
    assigner = SparseMaxIoUAssigner(pos_iou_thr=0.7, neg_iou_thr=0.3, spare_ignored=True)
    assert assigner.assign(priors, boxes(car), dropped).gt_inds.tolist() == [1, -1, -1, 0]
    assert assigner.assign(priors, boxes(car)[:0], dropped).gt_inds.tolist() == [0, -1, -1, 0]


def test_a_stock_model_gets_no_negatives_from_dropped_objects(tiny_data, tmp_path):
    config = stock.small_config(tmp_path, stock.RETINANET)
    config.train_dataloader.dataset.pipeline[3:-1] = [
        dict(type="RandomUndersample", drop_prob=[1] * 3)
    ]
    config, dataset = planned(config, tiny_data)
    model, sample = stock.build(config), dataset[1]["data_samples"]
    anchors = model.bbox_head.prior_generator.grid_priors([(20, 20)] * 5, device="cpu")[0]
    assigned = model.bbox_head.assigner.assign(
        InstanceData(priors=anchors), sample.gt_instances, sample.ignored_instances
    )
    assert len(sample.ignored_instances) <= (assigned.gt_inds == -1).sum()
    assert assigned.gt_inds.max() == len(sample.gt_instances) == 0


@pytest.fixture(scope="module")
def miniature(tiny_data, tmp_path_factory):
    """As published: unlabelled val images, stray ids, a missing image and useless boxes."""
    root, rows = tmp_path_factory.mktemp("xview"), []
    for number, scene in enumerate(
        [scene for scene in read_scenes(tiny_data / "train") if scene.labels.classes][:8]
    ):
        write_geotiff(root / f"train_images/{number}.tif", read_image(scene.image))
        for box, name in zip(
            scene.labels.objects.bounds.round().astype(int), scene.labels.names, strict=True
        ):
            rows.append((f"{number}.tif", TYPE_IDS[name], ",".join(map(str, box))))
    write_geotiff(root / "val_images/9.tif", read_image(scene.image))
    rows += [("0.tif", stray, "1,1,9,9") for stray in (75, 82, 87)]
    rows += [
        ("1395.tif", 18, "1,1,9,9"),
        ("0.tif", 18, "5,5,5,9"),
        ("0.tif", 18, "-30,5,-9,9"),
        ("0.tif", 18, []),
    ]
    keys = ("image_id", "type_id", "bounds_imcoords")
    features = [dict(geometry=None, properties=dict(zip(keys, row, strict=True))) for row in rows]
    (root / "xView_train.geojson").write_text(
        json.dumps(dict(type="FeatureCollection", features=features))
    )
    return root


def test_its_faults_are_counted(miniature, capsys):
    assert call("check", miniature, "--json") == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["images"], list(report["objects"])) == (
        8,
        ["Motorboat", "Small Aircraft", "Small Car"],
    )
    for part in (
        "id 75",
        "id 82",
        "id 87",
        "no box",
        "missing, left out: 1 (1395)",
        "Degenerate",
        "wholly outside",
    ):
        assert sum(part in problem and ": 1 (" in problem for problem in report["problems"]) == 1, (
            part
        )


def test_the_groups_have_the_official_sizes():
    assert [len(names) for names in xview.GROUPS.values()] == [19, 27, 14, 29, 31]


@pytest.mark.parametrize("row", ["", "cross_entropy_", "focal_", "undersampled_"])
def test_the_papers_rows_take_a_step(miniature, tmp_path, row):
    base = configs.packaged_configs() / f"rfl/rfl_{row}r50_fpn_180k_xview.py"
    config = stock.small_config(tmp_path, str(base))
    dataset = config.train_dataloader.dataset
    dataset.update(
        data_root=miniature, classes=[*map(xview.CLASSES.get, TYPE_IDS.values()), "Building"]
    )
    dataset.pipeline[1].size = 128
    config.model = fitted_config(config.model, 4)
    with DefaultScope.overwrite_default_scope("mmdet"):
        model, sample = stock.build(config), DATASETS.build(dataset)[0]
    batch = model.data_preprocessor({key: [value] for key, value in sample.items()}, True)
    total, _ = model.parse_losses(
        model.loss(**{"batch_inputs": batch["inputs"], "batch_data_samples": batch["data_samples"]})
    )
    assert 0 < total < 20
    assert ("RandomUndersample" in str(dataset.pipeline)) == (row == "undersampled_")


def test_from_the_published_files_to_the_score(miniature, tmp_path, capsys):
    config = stock.small_config(tmp_path, str(configs.packaged_configs() / "rfl/rfl_quick.py"))
    config.merge_from_dict(
        {
            "fit_to_data": False,
            "train_cfg.max_iters": 300,
            "train_dataloader.batch_size": 2,
            "optim_wrapper.optimizer.lr": 4e-3,
            "optim_wrapper.paramwise_cfg": None,
            "val_evaluator.protocol": "xview",
        }
    )
    config.param_scheduler[0].end = 10
    config.train_dataloader.dataset.pipeline[1] = dict(type="mmdet.LoadAnnotations")
    config.train_dataloader.dataset.upright = True
    config.dump(tmp_path / "small.py")
    learnt = api.train(tmp_path / "small.py", miniature, tmp_path / "run", trainval=True)
    assert learnt.mean_ap > 0.7
    assert min(learnt.extras["rpn_recall"], learnt.extras["rpn_mean_recall"]) > 0.8

    found = tmp_path / "found"
    assert (
        call(
            "predict",
            tmp_path / "run/model.pth",
            miniature / "train_images",
            "--out",
            found,
            "--format",
            "xview",
        )
        == 0
    )
    table = np.loadtxt(found / "0.tif.txt", delimiter=" ")
    assert set(table[:, 4]) <= set(TYPE_IDS.values()) and table.min() >= 0
    assert (np.diff(table[:, 5]) <= 0).all() and 0 < table[-1, 5] <= table[0, 5] <= 1
    scores = []
    for flags in ([], ["--forget-unpredicted"]):
        capsys.readouterr()
        assert (
            call(
                "score",
                found,
                miniature / "xView_train.geojson",
                "--protocol",
                "xview",
                "--json",
                *flags,
            )
            == 0
        )
        scores.append(json.loads(capsys.readouterr().out))
    assert 0.7 < scores[0]["AP"]["Small Car"] < scores[1]["AP"]["Small Car"]
    assert scores[0]["groups"]["rare"] == scores[0]["AP"]["Small Aircraft"]
