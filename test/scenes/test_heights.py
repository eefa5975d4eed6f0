import math
import random

import numpy as np
import pytest
import shapely

from isovist_wm_ros.scenes.city.heights import (
    MAX_HEIGHT_M,
    guess_heights,
    parse_length,
    parse_levels,
)


@pytest.mark.parametrize(
    ("text", "expected_m"),
    [
        ("12", 12), ("12.13 m", 12.13), ("86m", 86), (" 7 Metres ", 7), ("15\u00a0м", 15),
        ("40 ft", 12.192), ("574'", 174.9552), ("3'2\"", 0.9652), ("10 ft 6 in", 3.2004),
        ("1,250 ft", 381), ("250 cm", 2.5), ("89,10", 89.1), ("5;5.5", 5.5), ("12, 15", 15),
        ("10-12 m", 12), ("20-30 ft", 9.144), ("~20", 20), ("tall;9", 9),
    ],
)  # fmt: skip
def test_parse_length_converts_common_spellings(text, expected_m):
    assert parse_length(text) == pytest.approx(expected_m)


@pytest.mark.parametrize("text", ["", "concrete", "-5", "nan", "inf", "1e9", "8910", "4 floors"])
def test_parse_length_returns_nan_for_invalid_text(text):
    assert math.isnan(parse_length(text))


@pytest.mark.parametrize(("text", "levels"), [("7-7", 7), ("7;5", 7), ("2,4", 4), ("2,5", 2.5)])
def test_lists_and_ranges_of_levels_give_the_largest(text, levels):
    assert parse_levels(text) == 3 * levels


def test_random_text_gives_a_valid_height_or_nan():
    rng = random.Random(0)
    for _ in range(20_000):
        text = "".join(rng.choices("0123456789.,;-'\" mfte٣", k=rng.choice([3, 8, 60, 500])))
        for height in (parse_length(text), parse_levels(text)):
            assert math.isnan(height) or 0 <= height <= MAX_HEIGHT_M


def test_guessed_heights_follow_neighbors_of_similar_size():
    rows = [(0, 8, 6.0), (30, 60, 90.0), (3000, 8, 20.0)]  # y, width, height
    boxes = [shapely.box(70 * i, y, 70 * i + w, y + w) for y, w, _ in rows for i in range(9)]
    expected = np.repeat([height for *_, height in rows], 9)
    heights = np.where(np.arange(27) % 9 == 4, np.nan, expected)
    np.testing.assert_array_equal(guess_heights(np.array(boxes), heights), expected)
