"""Set GPT-2's scores against outside ones: Hu et al.'s on scalar inference and on PRAGMEGA, and lm-eval's.

python benchmarks/agreement.py DATA_DIR [--questions N] [--surprisals FILE]

DATA_DIR holds the published sets, with PRAGMEGA's `model_data`, and `scalar/published_gpt2.csv`: the authors' `bits`
for each `word` after its `prefix`.
"""

import argparse
import ast
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

import pragmaprobe as pp


def option_scores(model: pp.Model, test: str, method: str, data_dir: Path, limit: int | None = None) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as out:
        return pp.evaluate(model, test=test, method=method, data_dir=data_dir, limit=limit, out=out).tables["options"]


def scalar(model: pp.Model, data_dir: Path, file: Path | None) -> None:
    """The study's values, for each sentence that the authors scored."""
    theirs, tables = pd.read_csv(data_dir / "scalar/published_gpt2.csv"), []
    for name, rows in theirs.groupby("set"):
        stimuli = pp.load_stimuli(f"scalar:{name}", data_dir=data_dir)
        with tempfile.TemporaryDirectory() as out:
            ours = pp.surprisal_study(model, stimuli=stimuli, out=out).tables["regions"]
        published = dict(zip(rows["prefix"] + " " + rows["word"], rows["bits"], strict=True))
        ours["published"] = [published.pop(each.text[: each.marks[0][1]], np.nan) for each in stimuli.stimuli]
        assert not published, f"{len(published)} published sentences of {name} are not in our set"
        tables.append(ours.assign(set=name).dropna(subset="published"))
    table = pd.concat(tables)[["set", "id", "surprisal", "published"]]
    gap = (table["surprisal"] - table["published"]).abs().max()
    print(f"Scalar inference, {len(table)} words: the largest difference is {gap:.1e} bits")
    if file:
        table.to_csv(file, index=False)


def pragmega(model: pp.Model, data_dir: Path) -> None:
    theirs = {}
    for path in (data_dir / "pragmega/model_data").glob("*_gpt2_seed*_examples0.csv"):
        for row in pd.read_csv(path).itertuples():
            theirs[f"{path.name.split('_')[0]}-{row.item_id}", row.seed] = ast.literal_eval(row.distribution)
    gaps = [
        np.abs(rows["probability"] - [theirs[key][str(number)] for number in rows["number"]]).max()
        for key, rows in option_scores(model, "pragmega", "symbol", data_dir).groupby(["item", "order"])
    ]
    print(f"PRAGMEGA, {len(gaps)} rows: the largest difference is {max(gaps):.4f}; a row's is {np.mean(gaps):.4f}")


def social_iqa(model: pp.Model, data_dir: Path, count: int) -> None:
    questions = pp.load_questions("social_iqa", data_dir=data_dir).sample(count).questions
    asked = [
        (f"{question.context}\n{question.question}\nAnswer:", f" {option}")
        for question in questions
        for option in (question.options[index] for index in sorted(question.candidates))
    ]
    peer = HFLM(pretrained=model.network, tokenizer=model.tokenizer, batch_size=16)
    theirs = peer.loglikelihood([Instance("loglikelihood", {}, pair, 0) for pair in asked], disable_tqdm=True)
    gaps = np.abs(option_scores(model, "social_iqa", "sum", data_dir, count)["score"] - [score for score, _ in theirs])
    print(f"Social IQa, {len(gaps)} options of {len(questions)} questions: the largest difference is {gaps.max():.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--questions", type=int, default=200)
    parser.add_argument("--surprisals", type=Path, help="Write our surprisals beside the published ones to this file.")
    arguments = parser.parse_args()
    model = pp.load_model("gpt2", dtype="float32")
    scalar(model, arguments.data_dir, arguments.surprisals)
    pragmega(model, arguments.data_dir)
    social_iqa(model, arguments.data_dir, arguments.questions)


if __name__ == "__main__":
    main()
