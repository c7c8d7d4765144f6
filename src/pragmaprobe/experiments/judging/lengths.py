"""Count the lengths of all of a run's answers in one way."""

from collections.abc import Callable, Mapping

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.loading import load_tokenizer
from pragmaprobe.models.model import Model
from pragmaprobe.reports.run_folder import RunFolder

WORDS = "words"
WITHOUT_A_LOCAL_MODEL = "gpt2"

Length = Callable[[str], int]


def choose_length(run: RunFolder, name: str | None, models: Mapping[str, Model], trust_remote_code: bool) -> Length:
    """A run keeps its first choice unless another is named, so that adding a model changes no other model's score."""
    name = name or run.record.get("length_tokenizer") or next(iter(models), WITHOUT_A_LOCAL_MODEL)
    if name.lower() == WORDS:
        run.note(length_tokenizer=WORDS)
        return lambda text: len(text.split())
    try:
        tokenizer = models[name].tokenizer if name in models else load_tokenizer(name, trust_remote_code)
    except PragmaprobeError as error:
        raise PragmaprobeError(
            f"Lengths are counted by the tokenizer of {name}, which cannot be loaded. Name another with "
            f"--length-tokenizer, or use --length-tokenizer {WORDS}, which needs no download. {error}"
        ) from error
    run.note(length_tokenizer=name)
    return lambda text: len(tokenizer(text, add_special_tokens=False, verbose=False).input_ids)
