import math

import numpy as np
import pytest

from pragmaprobe.data.datasets.scenes import COLOURS, SIZE, Scene, all_scenes, descriptions_of
from pragmaprobe.data.images import CaptionedImage
from pragmaprobe.data.tidy import where
from pragmaprobe.progress import ignore
from pragmaprobe.refgame.game import nearest_pools, random_pools
from pragmaprobe.refgame.listener import ExactListener, Hearing
from pragmaprobe.refgame.pairs import paper_pairs
from pragmaprobe.refgame.speaker import best_resolved
from pragmaprobe.refgame.tables import game_tables
from tests import tiny_vision

SCENE = Scene((("red", "circle", "top", "left"), ("blue", "star", "bottom", "right")))
NONE = -math.inf


def played(scores, absolute):
    """Six targets in pools of six. The last target gets the same caption from both speakers."""
    images = list("abcdef")
    pools = [[(target + step) % 6 for step in range(6)] for target in range(6)]
    parts = [{"key": {"stage": "pools"}, "pools": {"random": pools}}, {"key": {"stage": "pairs"}, "pairs": []}]
    for objective, own in scores.items():
        tuned = objective != "base"
        key = {"train": "t", "objective": objective, "lora": 0, "layers": "all" if tuned else "base"}
        key["seed"] = 0 if tuned else None
        said = [
            {"caption": text, "tokens": 2, "cut_off": False} for text in [f"{objective} " * (1 + tuned)] * 5 + ["same"]
        ]
        parts.append({"key": key | {"stage": "speaker"}, "said": {"random": said}} | ({"arm": {}} if tuned else {}))
        heard = {"scores": {"random": own}, "cut": {"random": [False] * 6}}
        parts.append({"key": key | {"stage": "heard", "listener": "one"}} | heard)
    return game_tables(parts, images, {"one": absolute})


def test_recall_and_win_rate_equal_a_worked_example():
    base = [
        [9, 1, 1, 1, 1, 1],  # first
        [5, 9, 1, 1, 1, 1],  # second
        [0, 1, 2, 3, 4, 5],  # last
        [NONE] * 6,  # a guess among six: 1/6 at 1, and 5/6 at 5
        [1, 2, 3, 4, 1, 1],  # in places 4 to 6: 2/3 at 5
        [3, 3, 0, 0, 0, 0],  # a guess among two
    ]
    dpo = [
        [8, 0, 0, 0, 0, 0],
        [6, 0, 0, 0, 0, 0],
        [1, 0, 0, 0, 0, 0],
        [0, 9, 0, 0, 0, 0],
        base[4],
        [3.000001, 4, 0, 0, 0, 0],
    ]
    tables = played({"base": base, "dpo": dpo}, absolute=True)
    recall = tables["recall"].set_index(["speaker", "k"])
    assert recall.index.tolist() == [("base", 1), ("base", 5), ("DPO", 1), ("DPO", 5)]
    assert recall["recall"].tolist() == pytest.approx(
        [(1 + 1 / 6 + 1 / 2) / 6, 4.5 / 6, 3 / 6, (4 + 4 / 5 + 2 / 3) / 6]
    )
    assert recall["chance"].tolist() == pytest.approx([1 / 6, 5 / 6] * 2)
    assert recall.loc[("DPO", 1), ["low", "high", "change", "words"]].tolist() == pytest.approx(
        [0.1876, 0.8124, 2 / 9, 11 / 6], abs=1e-4
    )
    [wins] = tables["wins"].to_dict("records")
    assert [wins[name] for name in ("speaker", "versus", "wins", "ties", "losses")] == ["DPO", "base", 3, 2, 1]
    assert (wins["win_rate"], wins["p"]) == pytest.approx((4 / 6, 10 / 16))
    trials = where(tables["trials"], speaker="base")
    assert trials["choice"].tolist() == ["a", "c", "b", "", "b", ""] and trials["choices"].tolist() == [
        1,
        1,
        1,
        6,
        1,
        2,
    ]

    # Over the pool, 8 against 0 is no better than 9 against 1, and the guess among six beats 0 against 9.
    [wins] = played({"base": base, "dpo": dpo}, absolute=False)["wins"].to_dict("records")
    assert [wins[name] for name in ("wins", "ties", "losses")] == [2, 3, 1]


def test_a_pool_starts_with_its_target_and_repeats_no_image():
    pools = random_pools(400, 5, seed=0)
    assert pools[:, 0].tolist() == list(range(400)) and all(len(set(pool)) == 5 for pool in pools.tolist())
    assert len(np.unique(pools[:, 1:])) > 380 and not np.array_equal(pools, random_pools(400, 5, seed=1))


def test_nearest_distractors_are_of_the_targets_cluster_whatever_all_images_share():
    features = 100 + np.repeat(np.eye(3), 3, axis=0) + np.random.default_rng(0).normal(0, 0.01, (9, 3))
    pools = nearest_pools(features, 3)
    assert pools[:, 0].tolist() == list(range(9)) and (pools // 3 == pools[:, :1] // 3).all()
    assert nearest_pools(np.ones((9, 3)), 3) is None


def test_reranking_keeps_the_sample_that_stands_out_and_not_the_likeliest():
    likely, telling = np.array([[-1.0, -1], [0, -5]]), np.array([[-9.0, -12], [NONE, NONE]])
    assert best_resolved([likely, telling]) == [1, 0]
    assert best_resolved([np.array([[0.0, -50]]), np.array([[0.0, -90]])]) == [1]


@pytest.mark.parametrize(
    ("caption", "true"),
    [
        ("A RED circle and a blue star.", True),
        ("a red ball next to a blue star on a white background", True),
        ("The circle is red, and the star is blue.", True),
        ("In the upper left corner is a red circle.", True),
        ("A red and a blue shape.", True),
        ("A circle to the left of a blue star.", True),
        ("", True),
        ("A blue circle and a red star.", False),
        ("The circle is blue.", False),
        ("A red circle at the bottom left.", False),
        ("Two squares.", False),
        ("Two boxes.", False),
        ("An orange circle.", False),
        ("A red cross.", False),
    ],
)
def test_the_exact_listener_checks_a_caption_against_the_scene(caption, true):
    assert SCENE.fits(descriptions_of(caption)) == true


def test_a_scenes_captions_are_true_and_run_from_fitting_every_scene_to_fitting_one():
    assert len(set(all_scenes())) == 3456
    asked = [(image, image.captions) for image in tiny_vision.scenes(5)]
    for scores in ExactListener().scores(asked, ignore):
        fitting = np.exp(-np.array(scores)).round()
        assert fitting[0] == 3456 and fitting[1] == 3456 * (1 - (3 / 4) ** 2) and fitting[-1] == 1


def test_a_scene_is_drawn_as_it_is_described():
    image, near, far = SCENE.draw(), SIZE // 4, 3 * SIZE // 4
    found = ["#{:02x}{:02x}{:02x}".format(*image.getpixel(place)) for place in [(near, near), (far, far), (far, near)]]
    assert found == [COLOURS["red"], COLOURS["blue"], "#ffffff"]


class Scripted:
    """`common` is likely of every image, and `telling` only of image 0."""

    def __init__(self, absolute):
        self.absolute = absolute

    def scores(self, asked, advance):
        known = {
            "common": lambda item: -1,
            "also common": lambda item: -1,
            "telling": lambda item: -5 - 9 * (item != "0"),
        }
        return [[known[caption](image.item) for caption in captions] for image, captions in asked]


def test_a_pair_is_the_best_caption_against_one_that_is_worse():
    captions = [("also common", "common", "telling"), ("also common", "common")]
    images = [CaptionedImage(str(index), own, SCENE) for index, own in enumerate(captions)]
    for seed in range(5):
        [pair] = paper_pairs(Hearing(Scripted(absolute=True), images), len, 2, seed, ignore)
        assert (pair.image, pair.rejected, pair.chosen_score, pair.rejected_score) == ("0", "telling", -1, -5)
    relative = [paper_pairs(Hearing(Scripted(absolute=False), images), len, 2, seed, ignore)[0] for seed in range(8)]
    assert {pair.chosen for pair in relative} == {"telling"}
    assert {pair.rejected for pair in relative} == {"common", "also common"}
