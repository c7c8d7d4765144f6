"""Every study, as small as it goes, on texts that a page, a figure, a spreadsheet or a template could misread."""

import json
import os
from functools import cache

import pandas as pd
import pytest
import torch

import pragmaprobe as pp
from pragmaprobe.reports import page
from tests import mechanism, planted, tiny, tiny_vision
from tests.server import prompt_of, serving

HOSTILE = ["</script><script>window.broken = 1</script>", "$x_1$ & 50%", "=1+1", "NA", "<|end|>", "\\input{x} ~^#"]
FUNCTIONS = {"lnrs": "lnrs_study", "refgame": "refgame_study", "surprisal": "surprisal_study"}


def _questions(groups):
    options = {"options": ["Yes.", "=No."], "option_types": ["literal", "implied"]}
    return "\n".join(
        json.dumps(
            {"id": f"={group}{answer}", "group": str(group), "phenomenon": HOSTILE[group % 4], "answer": answer}
            | {"context": f"{context} {group}", "utterance": HOSTILE[group % 6], "question": "Why?", **options}
        )
        for group in groups
        for context, answer in (("It is cold", "A"), ("She means", "B"))
    )


def write_texts(folder):
    sentences = planted.sentences(4)[["text", "form", "intent", "group"]]
    sentences["text"] += [" " + HOSTILE[row % 6] for row in range(len(sentences))]
    sentences["form"] = sentences["form"].map({"declarative": "NA", "interrogative": "=$x_1$</script>"})
    sentences.to_csv(folder / "sentences.csv", index=False)
    sentences.assign(**{"=score": range(16), "=note": HOSTILE[2]}).to_csv(folder / "rated.csv", index=False)
    mechanism.crossed(8, HOSTILE).to_csv(folder / "crossed.csv", index=False)
    (folder / "train.jsonl").write_text(_questions(range(6)))
    (folder / "test.jsonl").write_text(_questions(range(6, 10)))
    answers = [(n, name, HOSTILE[n], "gold", HOSTILE[n + k]) for n in range(3) for k, name in enumerate(["NA", "=b"])]
    pd.DataFrame(answers, columns=["item", "model", "question", "gold", "answer"]).to_csv(folder / "answers.csv")


def judge_script(request):
    return f"{len(prompt_of(request)) % 9 + 1} 5\n{HOSTILE[0]}"


def study_function(study):
    return getattr(pp, FUNCTIONS.get(study, study.replace("-", "_")))


@pytest.fixture(scope="session")
def scripted_judge():
    with serving(judge_script) as server:
        yield {"judge": "=judge", "judge_base_url": server.url, "concurrency": 1}


@pytest.fixture(scope="session")
def inputs(tmp_path_factory, scripted_judge):
    """Each study's options."""
    folder = tmp_path_factory.mktemp("inputs")
    model = tiny.save(folder / "$x_1$", max_position_embeddings=2048)
    other = tiny.save(folder / "NA", max_position_embeddings=2048, initializer_range=0.3)
    judge = tiny.save_entailer(folder / "judge")
    tuned = [mechanism.save(folder / name, uses_intent=uses) for name, uses in (("=a", 0.5), ("$b$", 1))]
    write_texts(folder)

    stimuli, test = {"stimuli": folder / "sentences.csv"}, {"test": folder / "test.jsonl"}
    one, two = {"model": model, **tiny.EXACT}, {"model": [model, other], **tiny.EXACT}
    training = one | {"train": folder / "train.jsonl", "batch_size": 6, "learning_rate": 1e-2, "checkpoint_steps": 1}
    brief = {"max_new_tokens": 3}
    return {
        "layer-depth": training | stimuli | test | brief | {"layers": ["2-3"], "judge": judge, "audit_questions": 4},
        "tuning-study": training | stimuli | test | {"seed": 0, "checks": 2, "lora": 2},
        "tune": training,
        "crossover": two | stimuli | {"prompt_format": "chat"},
        "probe": one | stimuli,
        "surprisal": two | {"stimuli": folder / "rated.csv", "rating": "=score"},
        "compare": two | stimuli,
        "evaluate": two | test | {"method": ["symbol", "sum"], "orders": 2},
        "prompting": one | test | stimuli | brief | {"method": ["simple", "cot"]},
        "lnrs": one | test | brief | scripted_judge | {"limit": 4, "audit_questions": 4},
        "judge-audit": {"judge": judge, "limit": 4, **tiny.EXACT},
        "human-study": {"answers": folder / "answers.csv", "raters": 2, "raters_per_question": 2},
        "intervene": one | test | stimuli | brief | _INTERVENTION | {"train": folder / "train.jsonl", "tuned": other},
        "trace": {"model": tuned, "stimuli": folder / "crossed.csv", **tiny.EXACT} | _TRACE,
        "refgame": {"model": tiny_vision.save(folder / "speaker"), **tiny.EXACT} | brief | _GAME,
    }


_INTERVENTION = {"layers": "2", "pairs": 2, "shuffles": 2, "strength": 1, "least_gap": 1e-6, "window": 3}
_INTERVENTION["method"] = ["steer", "erase", "patch", "lens", "graft"]
_TRACE = {"factor": ["cue", "sign"], "layers": "2", "region": "last", "das_steps": 2, "other_stimuli": "none"}
_GAME = {"limit": 4, "pool": 3, "samples": 1, "lora": 2, "batch_size": 2, "objective": "dpo", "checkpoint_steps": 1}


@pytest.fixture(scope="session")
def run(inputs):
    """In one thread, as a forked process cannot use its parent's others."""

    def call(study, out, **more):
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            return study_function(study)(**inputs[study] | more, out=out)
        finally:
            torch.set_num_threads(threads)

    return call


@pytest.fixture(scope="session")
def unbroken(run, tmp_path_factory):
    """Each study's result, with its page drawn."""

    @cache
    def result(study):
        folder = tmp_path_factory.mktemp(study)
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(os.environ, "PRAGMAPROBE_CACHE", str(folder / "cache"))
            if study not in ("evaluate", "surprisal"):
                # A PDF takes as long as a picture, and is made by the same code in every study.
                real = page.render
                patch.setattr(page, "render", lambda figure, kind, **own: real(figure, kind) if kind == "png" else b"")
            return run(study, folder / "run")

    return result
