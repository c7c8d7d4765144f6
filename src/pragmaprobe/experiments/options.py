"""The groups of options that several studies take."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator

from pragmaprobe.options import (
    BOUND,
    LARGEST_BOUND,
    KeyValues,
    LoadingOptions,
    Name,
    Options,
    Repeatable,
    Settings,
    option,
)
from pragmaprobe.tuning.recipe import Objective, Recipe, Resources

SMALL_PAIR = ["HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"]
_KEY_VARIABLE = "The environment variable with this server's key. Default: none but for OpenAI."
_REQUEST_OPTION = "A further field of each request to this server, like repetition_penalty=1.2."
_FORMAT_1_MAX_LENGTH = 512


def unescaped(typed: str | None) -> str | None:
    """A new line and a tab are hard to type in a shell."""
    return typed and typed.replace(r"\n", "\n").replace(r"\t", "\t")


class VerdictOptions(Options):
    bound: float = option(
        BOUND,
        "The smallest effect that matters, as a share of the scale: 0.05 is 5 points of accuracy.",
        resume="ignore",
        gt=0,
        le=LARGEST_BOUND,
    )


class StimulusOptions(Options):
    stimuli: Name = option(
        "speech_acts_plain",
        "A bundled set, switchboard, direct, scalar:rx22 and its kin, or a file.",
        resume="content",
        names="data",
    )
    factor: Repeatable[Name] = option(
        [], "A factor's column. Default: form, then intent.", resume="content", metavar="COLUMN"
    )
    per_cell: int | None = option(
        None, "At most this many sentences in a cell. Default: all; 200 of a published set.", ge=1
    )


class ContextOptions(Options):
    context_separator: str | None = option(
        None, r"What joins the context and the text, such as ' '. Default: \n, a new line.", resume="content"
    )


class RegionOptions(ContextOptions, StimulusOptions):
    region: Repeatable[Name] = option(
        [],
        "A column that holds some words of each row; or marked, for those in [[brackets]]; context; text; or last.",
        resume="extend",
        metavar="COLUMN",
    )


class AskOptions(Options):
    ask: str | None = option(
        None,
        r"What follows each text and leads up to its `answer`, in place of a column `ask`. \n is a new line.",
        resume="content",
    )


class RatingOptions(Options):
    rating: Repeatable[Name] = option(
        [], "A column of numbers from people, to correlate the results with.", resume="content", metavar="COLUMN"
    )


class StimulusSettings(RegionOptions, VerdictOptions, Settings):
    prompt_format: Repeatable[Literal["chat", "raw", "bare"]] = option(  # type: ignore[assignment]
        [], "Default: chat, or raw if there is no template; in crossover, all.", resume="extend"
    )
    final_norm: bool = option(False, "Read the last layer after the final norm.")
    site: Literal["residual", "attention", "mlp"] = option(
        "residual", "The residual stream, or what each block's attention or MLP adds to it."
    )
    pool: Literal["last", "mean"] = option(
        "last", "A region's last token, or the mean over its tokens. With mean, the default region is text."
    )


class OneSeedSettings(Settings):
    @field_validator("seed")
    @classmethod
    def _one_seed(cls, seeds: list[int]) -> list[int]:
        if len(seeds) > 1:
            raise ValueError("this study takes one seed")
        return seeds


class WordSettings(RegionOptions, RatingOptions, VerdictOptions, OneSeedSettings):
    """For the studies that score words. Regions and ratings are read from those scores, and can change freely."""

    # bfloat16 keeps under three digits, and its rounding would enter small differences in surprisal.
    defaults: ClassVar = {"dtype": "float32"}
    resumes: ClassVar = {"region": "ignore", "rating": "ignore", "seed": "ignore"}

    prompt_format: Repeatable[Literal["chat", "raw"]] = option(
        ["raw"], "In chat, the row is the user's turn.", resume="extend", min_length=1
    )
    bos: bool = option(False, "Put the start token first, so that a row's first word has a surprisal too.")


class TestOptions(Options):
    test: Repeatable[Name] = option(
        ["scenarios"],
        "The questions: scenarios, pragmega, pragmega_no_story, social_iqa, ludwig, pub, NAME:SPLIT or a file.",
        resume="extend",
        names="data",
        min_length=1,
    )


class ReplyOptions(Options):
    max_new_tokens: int = option(256, "The longest reply, in tokens.", ge=1)


class ConnectionOptions(Options):
    concurrency: int = option(8, "Requests under way at once.", resume="ignore", ge=1, le=512)
    max_retries: int = option(6, "Retries of a request that fails.", resume="ignore", ge=0)


class OrderOptions(Options):
    orders: int | None = option(
        None,
        "At most this many orders of the options. Default: in evaluate all; in prompting PRAGMEGA's five, else one.",
        ge=1,
    )


class AnswerSettings(TestOptions, ReplyOptions, ConnectionOptions, VerdictOptions, Settings):
    base_url: str | None = option(
        None, "The OpenAI-compatible endpoint that serves --model.", resume="content", metavar="URL"
    )
    api_key_env: str | None = option(None, _KEY_VARIABLE, resume="ignore", metavar="VARIABLE")
    request_option: KeyValues = option({}, _REQUEST_OPTION, resume="content")
    samples: int = option(1, "Replies to each prompt, at a temperature above 0.", resume="extend", ge=1)
    temperature: float = option(0.0, "Of sampling. 0 is greedy.", ge=0)
    repetition_penalty: float = option(1.0, "For local models and vLLM. 1 is none.", gt=0)


class JudgeSettings(ConnectionOptions, LoadingOptions):
    judge: Repeatable[Name] = option(
        [],
        "A local model, an entailment model, or a name at --judge-base-url.",
        resume="extend",
        names="judges",
        metavar="NAME",
    )
    judge_base_url: str | None = option(
        None, "The OpenAI-compatible endpoint that serves --judge.", resume="content", metavar="URL"
    )
    judge_api_key_env: str | None = option(None, _KEY_VARIABLE, resume="ignore", metavar="VARIABLE")
    judge_request_option: KeyValues = option({}, _REQUEST_OPTION, resume="content")
    judge_mode: Literal["expected", "written"] | None = option(
        None, "How a local judge scores: by its probabilities (the default), or in writing.", resume="content"
    )
    judge_max_tokens: int = option(512, "The longest written verdict.", resume="content", ge=1)
    rubric: Name = option(
        "reference", "reference, which marks the gold; blind; or a text file.", resume="content", names="file"
    )
    judge_template_option: KeyValues = option({}, "A chat template variable for a local judge alone.", resume="content")


class ScoreSettings(JudgeSettings):
    """These change no verdict on an answer, so a finished run can take others. It remembers the last."""

    tau: float = option(100.0, "The scale of LNRS's length factor, in tokens.", resume="content", gt=0)
    audit_questions: int | None = option(
        None, "Questions in the judge's audit. Default: 60.", resume="content", ge=4, le=120
    )
    length_tokenizer: Name | None = option(
        None,
        "Whose tokenizer counts lengths, or words. Default: the first local model, else gpt2.",
        resume="content",
        metavar="NAME",
    )


class KeepOptions(Options):
    keep_weights: bool = option(False, "Store each arm's tuned weights in weights/.", resume="extend")


class TrainingSettings(Recipe, Resources, Settings):
    highest_default_rate: ClassVar[float] = float("inf")

    train: Repeatable[Name] = option(
        ["scenarios"],
        "What to tune on: a set, like scenarios, social_iqa or pub; NAME:SPLIT; or a file.",
        resume="content",
        names="data",
        min_length=1,
    )
    train_limit: int | None = option(None, "In place of --limit, for the training sets.", ge=1)
    objective: Repeatable[Objective] = option(
        ["dpo"], "After dpo and sft come TRL's other losses.", resume="extend", min_length=1
    )
    layers: Repeatable[Name] = option(
        ["all"],
        "The blocks to tune, from 1, or all. In layer-depth, three ranges by depth unless given.",
        resume="extend",
        metavar="FIRST-LAST",
    )
    lora: Repeatable[Annotated[int, Field(ge=0, le=4096)]] = option(
        [0],
        "Tune adapters of this rank; 0 tunes the weights themselves.",
        resume="extend",
        metavar="RANK",
        min_length=1,
    )

    @classmethod
    def inherited(cls, record: dict[str, Any]) -> dict[str, Any]:
        """A run that began with format 1's default length keeps it."""
        lengths = {recipe.get("max_length") for recipe in record.get("recipes", {}).values()}
        kept = {"max_length": _FORMAT_1_MAX_LENGTH} if _FORMAT_1_MAX_LENGTH in lengths else {}
        return super().inherited(record) | kept

    @property
    def given_rates(self) -> list[float]:
        """By the user or by a named recipe. With none, each model takes the default for its size."""
        return [self.learning_rate] if "learning_rate" in self.model_fields_set else []

    @property
    def rate_factors(self) -> tuple[float, ...]:
        """The multiples of the default rate that are searched."""
        return ()


class SearchSettings(TrainingSettings):
    search_rate: Repeatable[Annotated[float, Field(gt=0)]] = option(
        [], "A rate to try on dev data. Default: 0.1, 0.3, 1 and 3 times the model's default rate.", resume="content"
    )
    search_limit: int | None = option(None, "Training items in the search. Default: all.", ge=1)

    @property
    def given_rates(self) -> list[float]:
        """A learning rate that is given, or that a named recipe has, ends the search. `search_rate` overrides it."""
        return sorted(self.search_rate) or super().given_rates

    @property
    def rate_factors(self) -> tuple[float, ...]:
        return 0.1, 0.3, 1, 3


class SweepSettings(
    TestOptions, ReplyOptions, KeepOptions, StimulusOptions, VerdictOptions, TrainingSettings, ScoreSettings
):
    resumes: ClassVar = {"test": "content", "max_new_tokens": "content"}

    free_answers: bool = option(
        False, "Keep each arm's free answers, so that a judge can be added later.", resume="extend"
    )

    @property
    def answers_freely(self) -> bool:
        return self.free_answers or bool(self.judge)
