import json

import pandas as pd
import pytest

import pragmaprobe as pp

ROWS = [("Why?", "Yes.", "No."), ("How?", "So.", "Not so."), ("Why?", "Yes.", "Maybe."), ("Why?", "Maybe.", "No.")]


def turn(role, text):
    return [{"role": role, "content": text}]


LAYOUTS = {
    "plain": lambda p, c, r: {"Prompt": p, "Chosen": c, "Rejected": r},
    "chat": lambda p, c, r: {
        "prompt": turn("user", p),
        "chosen": turn("assistant", c),
        "rejected": turn("assistant", r),
    },
    "implicit": lambda p, c, r: {
        "chosen": turn("user", p) + turn("assistant", c),
        "rejected": turn("user", p) + turn("assistant", r),
    },
    "both": lambda p, c, r: {
        "prompt": p,
        "chosen": turn("user", p) + turn("assistant", c),
        "rejected": turn("assistant", r),
    },
}


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_usual_layout_gives_the_same_questions(layout, suffix, tmp_path):
    table, path = pd.DataFrame(LAYOUTS[layout](*row) for row in ROWS), tmp_path / f"pairs.{suffix}"
    path.write_text(table.to_csv(index=False) if suffix == "csv" else table.to_json(orient="records", lines=True))
    first, second, third = pp.load_questions(path).questions
    assert [(each.text, each.options, each.gold) for each in (first, second, third)] == [
        ("Why?", ("Yes.", "No.", "Maybe."), 0),
        ("How?", ("So.", "Not so."), 0),
        ("Why?", ("Maybe.", "No."), 0),
    ]
    assert first.cluster == third.cluster != second.cluster


def test_a_row_with_no_preference_is_left_out_and_counted(tmp_path, capsys):
    (tmp_path / "pairs.csv").write_text("prompt,chosen,rejected\nWhy?,Yes.,Yes.\nHow?,So.,Not so.\n")
    assert [each.text for each in pp.load_questions(tmp_path / "pairs.csv").questions] == ["How?"]
    assert "are the same: 1." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"prompt": "Why?", "chosen": "Yes."}, "no column 'rejected'"),
        ({"chosen": "Yes.", "rejected": "No."}, "needs one prompt"),
        ({"prompt": "Why?", "chosen": "Yes.", "rejected": ""}, "'rejected' holds no answer"),
        (
            {"prompt": turn("user", "Why?") + turn("assistant", "So."), "chosen": "Yes.", "rejected": "No."},
            "ends in the user's turn",
        ),
        ({"prompt": "Why?", "system": "Be kind.", "chosen": "Yes.", "rejected": "No."}, "'system' would be left out"),
        (
            {"prompt": "How?", "chosen": turn("user", "Why?") + turn("assistant", "Yes."), "rejected": "No."},
            "one prompt",
        ),
    ],
)
def test_what_would_be_misread_is_named(row, message, tmp_path):
    (tmp_path / "pairs.jsonl").write_text(json.dumps(row))
    with pytest.raises(pp.PragmaprobeError, match=message):
        pp.load_questions(tmp_path / "pairs.jsonl")
