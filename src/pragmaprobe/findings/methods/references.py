"""The works that a run can cite, and which of them belongs to a set or a model."""

import re
from functools import cache
from importlib.resources import files

from pragmaprobe.data.licences import origin

SETS = {
    "social_iqa": ("Social IQa", "sap2019"),
    "pragmega": ("PRAGMEGA", "hu2023pragmega"),
    "pragmega_no_story": ("PRAGMEGA without its stories", "hu2023pragmega"),
    "ludwig": ("LUDWIG", "george2020 ruis2023"),
    "pub": ("PUB", "sravanthi2024"),
    "imppres": ("IMPPRES", "jeretic2020"),
    "multiprageval": ("MultiPragEval", "park2024"),
    "direct": ("DIRECT", "takayama2021"),
    "switchboard": ("the Switchboard Dialog Act Corpus", "stolcke2000"),
    "swda": ("the Switchboard Dialog Act Corpus", "stolcke2000"),
    "coco": ("COCO", "lin2014 chen2015"),
    "scalar:rx22": ("Ronai and Xiang's (2022) scalar inferences, in their published form", "hu2023scalar"),
    **{
        f"scalar:{name}": ("a published set of scalar inferences", f"{key} hu2023scalar")
        for name, key in (
            ("g18", "gotzner2018"),
            ("pvt21", "pankratz2021"),
            ("vt16", "vantiel2016"),
            ("some", "degen2015"),
        )
    },
    "mmlu": ("MMLU", "hendrycks2021"),
    "arc_easy": ("ARC-Easy", "clark2018"),
    "arc_challenge": ("ARC-Challenge", "clark2018"),
    "agieval": ("AGIEval", "zhong2024"),
    "gsm8k": ("GSM8K", "cobbe2021"),
    "openbookqa": ("OpenBookQA", "mihaylov2018"),
}
"""By source: its name in prose, and the keys of its references."""
MODELS = {
    "HuggingFaceTB/SmolLM2-": "allal2025",
    "HuggingFaceTB/SmolLM3-": "bakouch2025",
    "HuggingFaceTB/SmolVLM-": "marafioti2025",
    "(openai-community/)?gpt2": "radford2019",
    "EleutherAI/pythia-": "biderman2023",
    "(google-bert/)?bert-(base|large)-": "devlin2019",
    "(FacebookAI/)?roberta-(base|large)": "liu2019",
    "google/flan-t5-": "chung2022",
    "facebook/bart-": "lewis2020",
    r"Qwen/Qwen2\.5-[\d.]+B": "qwen2024",
    r"meta-llama/(Meta-)?Llama-3(\.1)?-": "grattafiori2024",
    "meta-llama/Llama-2-": "touvron2023",
    r"llava-hf/llava-1\.5-": "liu2024llava",
}
"""By the start of a name on the hub."""


@cache
def entries() -> dict[str, str]:
    """BibTeX, by key."""
    text = files("pragmaprobe.findings.methods").joinpath("references.bib").read_text(encoding="utf-8")
    return {match[1]: match[0] for match in re.finditer(r"(?ms)^@\w+\{(\w+),.*?^\}", text)}


def authors_and_year(key: str) -> tuple[str, str]:
    """As a text cites them: "Oh and Schuler", or "Wu et al."."""
    fields = dict(re.findall(r"(?m)^  (\w+) = \{(.*)\},?$", entries()[key]))
    names = [re.sub("[{}]", "", author.partition(",")[0]) for author in fields["author"].split(" and ")]
    return " and ".join(names) if len(names) < 3 and "others" not in names else f"{names[0]} et al.", fields["year"]


def published_set(name: str) -> tuple[str, str] | None:
    source = origin(name).lower()
    return SETS.get(source) or SETS.get(source.partition(":")[0])


def model_key(source: str) -> str | None:
    return next((key for start, key in MODELS.items() if re.match(start, source)), None)
