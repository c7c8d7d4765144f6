"""The methods of the studies of answers."""

from collections.abc import Iterator

from pragmaprobe.analysis.judge_rule import LEAST_GAP, LEAST_WINS
from pragmaprobe.evaluation.theories import METHODS
from pragmaprobe.findings.methods.draft import Draft, all_quoted, count, quoted, span
from pragmaprobe.sentences import listed

_RULES = {
    "symbol": "the probability of its number, with the options listed",
    "generate": "the option that a written reply names",
    "sum": "its text's summed log-probability",
    "per_token": "its text's mean log-probability per token",
    "pmi": "its text's log-probability less that after a bare answer cue",
}
_MODES = {
    "entailment": "gave the probability that the answer entails the gold",
    "written": "wrote a score from 1 to 10 for the answer and for the gold, in both orders",
}
_OUTCOMES = {"passed": "passed", "failed": "failed", "inconclusive": "had no verdict"}


def evaluate_methods(run: Draft) -> Iterator[str]:
    yield f"We put {_questions(run)} to {run.models()}, {run.formats('answers')}. {run.sampled()} {left_out(run)}"
    methods = run.tables["answers"]["method"].unique()
    rules = [f"by {_RULES[each]}" + (f" {run.cite('holtzman2021')}" if each == "pmi" else "") for each in methods]
    yield f"An option was chosen {'; '.join(rules)}. {run.gaps('accuracy')}"
    if shots := run.settings["shots"]:
        pools = dict.fromkeys(run.data(each["examples"]) for each in run.record["data"].values())
        yield f"Before each question stood {count(shots, 'solved example')} from {listed(list(pools))}."
    if "generate" in methods:
        yield f"{_sampling(run)} A reply that names no option counts as wrong."
    yield from _accuracy(
        run, "models" if run.tables["answers"]["prompt_format"].nunique() == 1 else "models and formats"
    )
    if "correlations" in run.tables:
        yield "Each item's probability of the gold was correlated with the share of people who chose it."
    yield run.verdicts()


def prompting_methods(run: Draft) -> Iterator[str]:
    methods = run.tables["answers"]["method"].unique()
    wording = (
        "in pragmaprobe's wording, and not the paper's" if set(methods) <= set(METHODS) else "as run.json gives them"
    )
    yield (
        f"Following {run.authors('sato2025')}, we put {_questions(run)} to {run.models()}, {run.formats('answers')}, "
        f"under the prompts {all_quoted(methods)}, {wording}. {run.gaps('accuracy')} {run.sampled()} {left_out(run)}"
    )
    yield f"{_sampling(run)} A reply that names no option counts as wrong."
    yield from _accuracy(run, "prompts")
    if "similarity" in run.tables:
        stimuli = run.record["stimuli"]
        yield (
            f"Under each prompt, the hidden states of {count(stimuli['sentences'], 'sentence')} of {run.data(stimuli)} "
            f"were compared with those under the plain one, by linear CKA {run.cite('kornblith2019')} and centroid "
            "distances."
        )
    yield run.verdicts()


def lnrs_methods(run: Draft) -> Iterator[str]:
    yield (
        f"For {_questions(run)}, we took free answers from {run.models()}. {run.gaps('free_answers')} {run.sampled()} "
        f"{left_out(run)}"
    )
    if "sampling" in run.tables:
        yield (
            f"We asked {all_quoted(run.tables['sampling']['model'])} with no options, {run.formats('sampling')}. "
            f"{_sampling(run)}"
        )
    yield from judging(run)
    if used := [each for name in ("lnrs", "entailment") if name in run.tables for each in run.tables[name]["items"]]:
        yield f"The scores rest on the {span(used)} questions of a set that were answered and scored for all models."
    yield (
        "Intervals are at 95%, and clustered by groups of related questions. They do not cover the judge's own errors."
    )
    if "judged_contrasts" in run.tables:
        yield ("Each model was compared with the first, with Bonferroni's correction.")
        yield run.verdicts()


def judging(run: Draft) -> Iterator[str]:
    """Who scored the answers, and how that judge was audited."""
    audit = run.tables["audit"]
    for judge in audit["judge"].unique():
        expected = (
            "scored the answer and the gold from 1 to 10 in both orders, as the expectation over its possible replies"
        )
        name = run.model(judge, "judges") if judge in run.record.get("judges", {}) else quoted(judge)
        yield f"The judge {name} {_MODES.get(run.record['judging'][judge]['mode'], expected)}."
    if "lnrs" in run.tables:
        yield (
            f"We report the length-normalised relative score of {run.authors('wu2024')}, with tau "
            f"{run.record['tau']:g}, and lengths counted by {quoted(run.record['length_tokenizer'])}. The rubric's "
            "wording is in run.json."
        )
    has_seeds = audit["judge"].duplicated().any()
    outcomes = [
        f"{quoted(row.judge)} {_OUTCOMES[row.outcome]}" + (f" with seed {row.seed}" if has_seeds else "")
        for row in audit.itertuples()
    ]
    yield (
        f"Each judge was audited on {span(audit['questions'])} questions of pragmaprobe's model-written, model-labelled"
        f" set `scenarios`. To pass, it had to put a paraphrase of the gold above a wrong answer in {LEAST_WINS:.0%} "
        f"of them, and by {LEAST_GAP:g} on average, both by the lower end of a 95% interval: {listed(outcomes)}."
    )


def human_methods(run: Draft) -> Iterator[str]:
    raters, systems, questions = run.tables["raters"], run.record["systems"], run.tables["data"]["questions"].sum()
    yield (
        f"Following {run.authors('wu2024')}, the answers of {all_quoted(systems)} to "
        f"{count(questions, 'question')} were dealt out on "
        f"{count(len(raters), 'blinded sheet')}, each question to "
        f"{count(raters['questions'].sum() // questions, 'rater')}, in random orders."
    )
    yield f"Of {count(raters['questions'].sum(), 'ranking')}, {raters['ranked'].sum():,} were returned."
    if "points" in run.tables:
        yield (
            f"The best answer earns {len(systems)} points and the worst 1, and answers with the same text share their "
            "points. The 95% intervals cover the choice of both questions and raters, and the paired differences have "
            "Bonferroni's correction. Agreement is Kendall's W, and Spearman's correlation between two raters."
        )
        yield run.verdicts()


def left_out(run: Draft) -> str:
    data = run.tables.get("data")
    known = 0 if data is None or "trained_on" not in data else data["trained_on"].sum()
    return f"We left out {count(known, 'question')} that a model had been tuned on." if known else ""


def _questions(run: Draft) -> str:
    used = run.tables["data"].set_index("dataset")["used"]
    sets = [f"{count(used[name], 'question')} of {run.data(facts)}" for name, facts in run.record["data"].items()]
    return listed(sets)


def _sampling(run: Draft) -> str:
    """A server may refuse a setting, and --request-option may replace one, so its own record counts."""
    settings, rows = run.settings, run.tables["sampling"]
    is_served = rows["model"].map(lambda name: "base_url" in run.record["models"][name]).astype(bool)
    sentences = []
    if not is_served.all():
        way = f"sampled at temperature {settings['temperature']:g}" if settings["temperature"] else "greedy"
        if (penalty := settings["repetition_penalty"]) != 1:
            way += f", with a repetition penalty of {penalty:g}"
        whose = "Local models' replies" if is_served.any() else "Replies"
        sentences.append(f"{whose} were {way}, and had up to {settings['max_new_tokens']:,} tokens.")
    if is_served.any():
        sentences.append(f"The API's replies were made with the settings {all_quoted(rows.loc[is_served, 'applied'])}.")
    if (samples := rows["sample"].nunique()) > 1:
        sentences.append(f"Each prompt was answered {samples} times.")
    if refused := len(run.tables.get("refusals", ())):
        sentences.append(f"We left out {count(refused, 'prompt')} that a server refused.")
    return " ".join(sentences)


def _accuracy(run: Draft, compared: str) -> Iterator[str]:
    answers = run.tables["answers"]
    if (orders := answers["order"].nunique()) > 1:
        yield (
            f"Listed options were shown in up to {orders} orders, and accuracy is the mean over items of each item's "
            "mean."
        )
    yield (
        f"The 95% intervals are those of {run.authors('wilson1927')}, on the effective number of answers that the "
        "variance between groups of related questions implies."
    )
    if len(run.tables.get("contrasts", ())):
        yield (
            f"The {compared} were compared by an exact, paired sign-flip test over groups, with a correction for their "
            f"number {run.cite('holm1979')}."
        )
