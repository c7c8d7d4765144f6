"""Attention's and the MLP's outputs, and models that see the whole text."""

import pytest
import torch

import pragmaprobe as pp
from tests import tiny

TEXTS = ["It is cold in here.", "It is cold.", "Could you shut the window?"]
RAW = {"prompt_format": "raw"}


@pytest.mark.parametrize(
    "family", [*(name for name in tiny.FAMILIES if name.split()[0] not in ("granite", "mamba")), "t5"]
)
def test_a_block_adds_its_attentions_and_its_mlps_output(family):
    model = tiny.model(family)
    stream, attention, mlp = (
        pp.capture(model, TEXTS, site=site, position="mean", **RAW) for site in ("residual", "attention", "mlp")
    )
    assert attention.layers == mlp.layers == (1, 2, 3) and (attention.site, mlp.site) == ("attention", "mlp")
    tiny.assert_close(stream.values[:, :-1] + attention.values + mlp.values, stream.values[:, 1:], 1e-3)


def test_the_sites_are_not_swapped(tmp_path):
    model = tiny.model()
    model.blocks[1].mlp.down_proj.weight.data.zero_()
    pp.capture(model, TEXTS, site="mlp").save(tmp_path / "mlp")
    mlp, attention = pp.load_states(tmp_path / "mlp"), pp.capture(model, TEXTS, site="attention")
    assert mlp.site == "mlp" and mlp.values.any((0, 2)).tolist() == [True, False, True]
    assert attention.values.any((0, 2)).all()


@pytest.mark.parametrize(
    ("family", "options", "cause"),
    [
        ("granite, which the engine does not know", {}, "do more than add"),
        ("mamba", {}, "parts pragmaprobe does not know"),
        ("llama", {"layers": [0]}, "layers 1 to 3"),
        ("llama", {"final_norm": True}, "final norm"),
    ],
)
def test_a_site_that_would_be_misread_is_refused(family, options, cause):
    model = tiny.model(family, **{"residual_multiplier": 0.2} if "granite" in family else {})
    with pytest.raises(pp.PragmaprobeError, match=cause):
        pp.capture(model, TEXTS, site="mlp", **options)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_masked_model_is_read_as_transformers_reads_it_and_cannot_continue_a_text(family, tmp_path):
    made = tiny.masked(family)
    for part in (made.network, made.tokenizer):
        part.save_pretrained(tmp_path)
    model = pp.load_model(tmp_path, **tiny.EXACT)
    for text, states in zip(TEXTS, pp.capture(model, TEXTS, position="mean", **RAW).values, strict=True):
        tiny.assert_close(states, tiny.plain_states(made.network, made.tokenizer(text).input_ids)[1:-1].mean(0))
    block, stream = model.blocks[0], torch.tensor(pp.capture(model, TEXTS, **RAW).values, device=model.device)
    attention, mlp = (
        torch.tensor(pp.capture(model, TEXTS, site=site, **RAW).values[:, 0], device=model.device)
        for site in ("attention", "mlp")
    )
    rebuilt = block.output.LayerNorm(block.attention.output.LayerNorm(stream[:, 0] + attention) + mlp)
    tiny.assert_close(rebuilt.detach().cpu(), stream[:, 1].cpu())
    for call in (lambda: pp.score(model, ["It"], [[" is"]], **RAW), lambda: pp.generate(model, ["It"], **RAW)):
        with pytest.raises(pp.PragmaprobeError, match="cannot continue a text"):
            call()


def test_robertas_positions_start_after_its_padding():
    model = tiny.masked("roberta")
    pp.capture(model, ["~" * 254], **RAW)
    with pytest.raises(pp.PragmaprobeError, match=r"257 tokens.*at most 256"):
        pp.capture(model, ["~" * 255], **RAW)
