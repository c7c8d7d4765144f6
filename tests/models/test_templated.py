from pathlib import Path

import pytest
import trl

import pragmaprobe as pp
from pragmaprobe.data.questions import Question, QuestionSet
from pragmaprobe.models.prompts import Prompter
from pragmaprobe.models.templated import require_untemplated
from tests import tiny

TEMPLATES = sorted((Path(trl.__file__).parent / "chat_templates").glob("*.jinja"))


def check(prompt, options=("Yes.", "No."), frame=None):
    require_untemplated(QuestionSet("rows.csv", (Question("7", prompt, options, 0),)), frame)


@pytest.mark.parametrize(
    "path", [path for path in TEMPLATES if "training" not in path.name], ids=lambda path: path.stem
)
def test_a_prompt_in_a_real_template_is_refused_by_its_own_model(path):
    model = pp.load_model(tiny.network(), tokenizer=tiny.tokenizer(template=path.read_text(encoding="utf-8")))
    frame = Prompter(model, "chat").frame
    check("Is it cold?", frame=frame)
    with pytest.raises(pp.PragmaprobeError, match=r"rows\.csv: item '7' already holds a chat template"):
        check(frame.before + "Is it cold?" + frame.after, frame=frame)


@pytest.mark.parametrize(
    ("prompt", "options"),
    [
        ("<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n", ("Yes.", "No.")),
        ("<s>[INST] Why? [/INST]", ("Yes.", "No.")),
        ("<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nWhy?<|eot_id|>", ("Yes.", "No.")),
        ("<bos><start_of_turn>user\nWhy?<end_of_turn>", ("Yes.", "No.")),
        ("Why?</s>\n<|assistant|>\n", ("Yes.", "No.")),
        ("Why?", ("Yes.<|im_end|>\n", "No.<|im_end|>\n")),
        ("Why?", ("<|assistant|>\nYes.", "<|assistant|>\nNo.")),
    ],
)
def test_the_common_templates_are_known_whatever_the_model(prompt, options):
    with pytest.raises(pp.PragmaprobeError, match="wrapped in one twice"):
        check(prompt, options)


@pytest.mark.parametrize(
    "prompt", ["Say <|im_end|> now.", "What follows <|im_start|>user in ChatML?", "<|end|>", "User: Hi\nAssistant:"]
)
def test_a_text_that_mentions_a_token_stays_text(prompt):
    check(prompt, ("Yes.<|end|>", "<|end|>"), Prompter(tiny.model(), "chat").frame)
