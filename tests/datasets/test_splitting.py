"""Related images stay on one side of a split, and where they cannot, the score says so."""

import cv2
import numpy as np
import pytest
import rasterio
from PIL import Image

from rs_plugins.datasets import similarity
from rs_plugins.datasets.groups import RelatedImages, Relation
from rs_plugins.datasets.inspection import inspected
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.datasets.splitting import remember_split, with_validation, without_leaks
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from tests.layouts import NORTH_UP, write_geotiff


def ground(seed, width=160, height=160):
    noise = np.random.default_rng(seed).integers(30, 220, (height // 4, width // 4, 3), np.uint8)
    return cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)


def save(path, pixels, corner=None, name="ship", **options):
    """An image with one object, and with a `corner` in pixels, a GeoTIFF."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".txt").write_text(f"70 70 90 70 90 80 70 80 {name} 0\n")
    if corner:
        write_geotiff(path, pixels, NORTH_UP @ rasterio.Affine.translation(*corner))
    else:
        Image.fromarray(pixels).save(path, **options)


def read(root):
    return inspected(read_dataset(root, Findings()), Findings())


def split(root):
    dataset = without_leaks(with_validation(read(root)), Findings())
    return dataset, *({each.name for each in dataset.splits[it]} for it in ("train", "val"))


def groups_in(root):
    dataset = read(root)
    groups = RelatedImages(dataset.scenes, dataset.infos).groups()
    names = np.array([each.name for each in dataset.scenes])
    return sorted(sorted(names[groups == each]) for each in set(groups))


@pytest.mark.parametrize("width", [160, 240])
def test_copies_under_any_flip_or_turn_are_one_group(tmp_path, width):
    first = ground(0, width)
    turn = cv2.getRotationMatrix2D((width / 2 - 0.5, 79.5), 23, 1)
    copies = dict(
        a=first,
        c=first[:, ::-1] // 2,
        e=np.rot90(first),
        g=cv2.warpAffine(first, turn, (width, 160)),
        i=cv2.resize(first, (300, 300)),
    )
    for name, pixels in (copies | {it: ground(ord(it), width) for it in "bdfh"}).items():
        save(tmp_path / f"{name}.jpg", pixels, quality=60)
    assert groups_in(tmp_path) == [list("acegi"), ["b"], ["d"], ["f"], ["h"]]


def test_videos_flights_and_sources_are_groups(tmp_path):
    names = [
        ["P1__1024__0___0", "P1__1024__824___0"],
        ["dock_frame_1", "dock_frame_900"],
        [f"pier_jpg.rf.{each * 32}" for each in "ab"],
        [f"quay_mp4-{each}_jpg.rf.{'c' * 32}" for each in (1, 70)],
        ["reef1"],
        ["reef2"],
    ]
    for seed, name in enumerate(name for group in names for name in group):
        save(tmp_path / f"{name}.png", ground(seed))
    # A camera pans, and its frames have only numbers.
    for number in range(3):
        save(tmp_path / f"{number}.png", ground(50, 320)[:, 45 * number :][:, :160])
    for number, clock in enumerate(["10:00:00", "10:01:30", "15:00:00"]):
        exif = Image.Exif()
        exif[0x0110], exif.get_ifd(0x8769)[0x9003] = "FC330", f"2024:05:01 {clock}"
        save(tmp_path / f"DJI_{number}.jpg", ground(60 + number), exif=exif)
    assert groups_in(tmp_path) == [list("012"), ["DJI_0", "DJI_1"], ["DJI_2"], *names]


def test_one_video_gives_no_independent_val(tmp_path):
    for number in range(8):
        save(tmp_path / f"frame{number}.png", ground(0, 200)[:, 2 * number :][:, :160])
    dataset, train, val = split(tmp_path)
    assert val == {"frame6", "frame7"} and train
    assert "no independent val" in dataset.caveats[0]


def test_of_two_videos_one_is_set_aside(tmp_path):
    for seed in range(8):
        save(tmp_path / f"{'ab'[seed % 2]}_frame{seed}.png", ground(seed))
    dataset, train, val = split(tmp_path)
    assert (len(train), len({each[0] for each in val}), dataset.caveats) == (4, 1, ())


def test_chips_of_one_orthophoto_are_cut_at_one_end(tmp_path):
    whole = ground(0, 1000)
    for number in range(10):
        save(
            tmp_path / f"{7 * number % 10}.tif", whole[:, 80 * number :][:, :160], (80 * number, 0)
        )
    dataset, train, val = split(tmp_path)
    # The last two are 6 and 3, and 9 overlaps the first of them.
    assert (val, train) == (set("63"), set("0741852")) and "ground next to" in dataset.caveats[0]


def test_sites_are_set_aside_whole(tmp_path):
    for seed in range(24):
        corner = 9000 * (seed // 3) + 200 * (seed % 3), 0
        save(tmp_path / f"site{seed // 3}-{seed}.tif", ground(seed), corner)
    _, train, val = split(tmp_path)
    assert len(train) + len(val) == 24 and not {it[:5] for it in train} & {it[:5] for it in val}


def test_training_leaves_out_what_overlaps_a_given_val(tmp_path):
    whole = ground(0, 1200, 480)
    save(tmp_path / "val/v.tif", whole[:160, 400:560], (400, 0))
    save(tmp_path / "val/clip_frame9.png", ground(1))
    save(tmp_path / "train/half.tif", whole[:160, 480:640], (480, 0))
    save(tmp_path / "train/large.tif", whole[:, :480], (0, 0))
    save(tmp_path / "train/clip_frame1.png", ground(2))
    save(tmp_path / "train/other.png", ground(3))
    dataset, train, _ = split(tmp_path)
    assert (train, dataset.caveats) == ({"large", "other"}, ())
    assert dataset.splits["train"][0].labels.holes.bounds == pytest.approx((400, 0, 480, 160))


@pytest.mark.parametrize("first", [2, 3, 5])
def test_adding_images_never_moves_an_earlier_one(tmp_path, first):
    train, val = set(), set()
    for number in range(16):
        save(tmp_path / f"{first}-{number}.png", ground(number))
        if number >= first - 1:
            dataset, *now = split(tmp_path)
            remember_split(dataset)
            assert train <= now[0] and val <= now[1]
            train, val = now
    assert 1 <= len(val) <= 6


def test_no_class_leaves_training(tmp_path):
    save(tmp_path / "a.png", ground(0))
    save(tmp_path / "b.png", ground(1), name="car")
    with pytest.raises(InputError, match="too few scenes"):
        split(tmp_path)


def test_near_duplicates_are_found_with_few_comparisons(monkeypatch):
    rng, compared, correlate = np.random.default_rng(0), [], similarity._best_correlations
    images = list(rng.normal(size=(1500, 64, 64)))
    images += [np.rot90(each).T[::-1] + rng.normal(0, 0.2, (64, 64)) for each in images[:100]]
    monkeypatch.setattr(
        similarity, "_best_correlations", lambda a, b: compared.append(len(a)) or correlate(a, b)
    )
    index = similarity.NearDuplicates(list(map(similarity.texture_of, images)), [(1, 1)] * 1600)
    pairs = index.pairs(np.arange(1500, 1600), np.arange(1500))
    assert pairs.tolist() == [list(range(1500, 1600)), list(range(100))] and sum(compared) < 200


@pytest.mark.parametrize("name", ["tile_{row}_{column}", "tile_{number}", "{hashed}"])
def test_no_tile_of_a_plain_grid_overlaps_val(tmp_path, name):
    whole, places = ground(0, 560, 560), {}
    for number, (row, column) in enumerate(np.ndindex(6, 6)):
        stem = name.format(row=row, column=column, number=number, hashed=number * 7919 % 101)
        places[stem] = row, column
        save(tmp_path / f"{stem}.png", whole[80 * row :, 80 * column :][:160, :160])
    assert len(groups_in(tmp_path)) == 1
    dataset, train, val = split(tmp_path)
    steps = {np.abs(np.subtract(places[a], places[b])).sum() for a in train for b in val}
    assert min(steps) > 1 or "optimistic" in dataset.caveats[-1]


def test_cropped_padded_and_turned_parts_are_left_out(tmp_path):
    first = ground(0, 400, 300)
    turn = cv2.getRotationMatrix2D((100, 200), 15, 1.2)
    copies = dict(
        crop=first[22:-22, 30:-30],
        half=first[:, :200],
        letterbox=np.pad(first, [(50, 50), (0, 0), (0, 0)]),
        turned=cv2.warpAffine(first, turn, (400, 300)),
    )
    save(tmp_path / "val/a.jpg", first)
    for name, pixels in (copies | {it: ground(ord(it), 400, 300) for it in "xyz"}).items():
        save(tmp_path / f"train/{name}.jpg", pixels)
    assert split(tmp_path)[1] == set("xyz")
    kept = without_leaks(read(tmp_path), Findings(), keep=True)
    assert len(kept.splits["train"]) == 7 and "4 training images show" in kept.caveats[0]


def test_black_bars_relate_nothing(tmp_path):
    for seed in range(12):
        dull = ground(seed, 160, 100) // 16 + 120
        save(tmp_path / f"{seed}.png", np.pad(dull, [(30, 30), (0, 0), (0, 0)]))
    assert len(groups_in(tmp_path)) == 12


def test_passes_over_one_site_are_not_all_compared(tmp_path):
    for seed in range(60):
        save(tmp_path / f"{seed}.tif", ground(seed), (seed / 10, seed / 20))
    dataset = read(tmp_path)
    related = RelatedImages(dataset.scenes, dataset.infos)
    assert related.pairs(Relation.FOOTPRINT, related.rows, related.rows).shape[1] <= 5 * 60
    assert len(set(related.groups())) == 1


def test_a_home_that_cannot_be_written_stops_nothing(tmp_path, monkeypatch, caplog):
    for seed in range(6):
        save(tmp_path / f"data/{seed}.png", ground(seed))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data/0.png"))
    remember_split(split(tmp_path / "data")[0])
    assert "cannot be recorded" in caplog.text
