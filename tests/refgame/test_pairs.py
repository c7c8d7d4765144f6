import numpy as np
import pytest

from pragmaprobe.data.images import CaptionedImage
from pragmaprobe.progress import ignore
from pragmaprobe.refgame.listener import ExactListener, Hearing
from pragmaprobe.refgame.pairs import matched_pairs, paper_pairs
from tests import tiny_vision


def words(caption):
    return len(caption.split())


def test_the_scenes_matched_pairs_are_true_and_alike_in_length_where_the_papers_are_not():
    hearing = Hearing(ExactListener(), tiny_vision.scenes(60))
    pairs, left_out = matched_pairs(hearing, words, 12, 0, ignore)
    assert (len(pairs), left_out) == (60, 0) and {pair.longer_by for pair in pairs} == {0}
    assert all(pair.chosen_score > pair.rejected_score > -np.inf for pair in pairs)
    assert 0.3 < np.mean([len(pair.chosen) > len(pair.rejected) for pair in pairs]) < 0.7
    assert all(pair.longer_by > 0 for pair in paper_pairs(hearing, words, 12, 0, ignore))


class FirstWord:
    """A caption opens with its own score."""

    absolute = True

    def scores(self, asked, advance):
        return [[float(caption[0]) for caption in captions] for _, captions in asked]


@pytest.mark.parametrize(
    ("captions", "kept"),
    [
        ([("3 a b c", "2 a", "1 a b")] * 10, 10),
        ([("3 a b", "2 a", "1 a b c d e")] * 10, 10),
        ([("2 a b", "1 a")] * 8 + [("2 a", "1 a b")] * 2, 5),
    ],
    ids=["a lesser pair evens them", "another rival evens them", "too few can"],
)
def test_the_chosen_caption_is_as_often_the_shorter_as_the_longer(captions, kept):
    images = [CaptionedImage(str(number), own, None) for number, own in enumerate(captions)]
    pairs, left_out = matched_pairs(Hearing(FirstWord(), images), words, 2, 0, ignore)
    assert (len(pairs), left_out) == (kept, 10 - kept)
    assert abs(sum(np.sign(pair.longer_by) for pair in pairs)) <= 1
    assert all(pair.chosen_score > pair.rejected_score for pair in pairs)
