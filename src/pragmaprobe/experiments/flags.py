"""The flags that several commands share. One flag has one meaning."""

from pathlib import Path
from typing import Annotated

from typer import Option

Models = Annotated[
    list[str] | None,
    Option(
        metavar="NAME", help="A hub name, NAME@REVISION, a checkpoint or adapter folder, or BASE+ADAPTER. Repeatable."
    ),
]
Out = Annotated[Path | None, Option(help="The run folder. The same command resumes it.")]
Config = Annotated[Path | None, Option(help="A TOML file of these options. Flags override it.")]
DryRun = Annotated[bool | None, Option("--dry-run", help="Check the inputs and show the work, without any weights.")]
Seeds = Annotated[list[int] | None, Option(help="The training seed. Repeatable. Default: 0.")]
Limit = Annotated[int | None, Option(help="At most this many items from each data set.")]
SampleSeed = Annotated[int | None, Option(help="The seed of --limit's sample. Default: 0.")]
DataDir = Annotated[Path | None, Option(help="A folder of published sets. Default: PRAGMAPROBE_DATA, else download.")]
Device = Annotated[str | None, Option(help="auto, cpu, cuda or mps.")]
Dtype = Annotated[str | None, Option(help="auto (bfloat16 on a GPU that has it), float32, bfloat16 or float16.")]
PromptFormats = Annotated[
    list[str] | None, Option(help="chat or raw. Repeatable. Default: chat, or raw if the model has no template.")
]
System = Annotated[str | None, Option(help="A system message in place of the template's default.")]
TemplateOptions = Annotated[
    list[str] | None,
    Option(
        metavar="KEY=VALUE", help="A chat template variable, like enable_thinking=false. A local judge gets it too."
    ),
]
ChatTemplate = Annotated[str | None, Option(metavar="NAME", help="Borrow this model's chat template.")]
Stimuli = Annotated[
    str | None, Option(help="speech_acts_plain (the default), speech_acts, switchboard, direct or a file.")
]
Factors = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="A factor's column. Repeatable. Default: form, then intent.")
]
PerCell = Annotated[
    int | None, Option(help="At most this many sentences in a cell. Default: all; 200 of a published set.")
]
AnalysisSeeds = Annotated[
    list[int] | None, Option(help="The seed of the resamples, folds and untrained model. Repeatable. Default: 0.")
]
OneFormat = Annotated[
    list[str] | None, Option(help="chat, raw or bare. Repeatable. Default: chat, or raw if there is no template.")
]
FinalNorm = Annotated[bool | None, Option("--final-norm", help="Read the last layer after the final norm.")]
Respondents = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A hub name, NAME@REVISION, a folder, or a name at --base-url. Repeatable."),
]
Tests = Annotated[
    list[str] | None,
    Option(help="scenarios, pragmega, pragmega_no_story, social_iqa, ludwig, pub, NAME:SPLIT or a file. Repeatable."),
]
AnswerSeeds = Annotated[list[int] | None, Option(help="The seed of sampling and examples. Repeatable. Default: 0.")]
Samples = Annotated[int | None, Option(help="Replies to each prompt, at a temperature above 0. Default: 1.")]
BaseUrl = Annotated[str | None, Option(metavar="URL", help="The OpenAI-compatible endpoint that serves --model.")]
KeyVariable = Annotated[
    str | None,
    Option(
        metavar="VARIABLE",
        help="The environment variable with this server's key. Default: none but for OpenAI.",
    ),
]
RequestOptions = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="A further field of each request, like repetition_penalty=1.2.")
]
Concurrency = Annotated[int | None, Option(help="Requests under way at once. Default: 8.")]
MaxRetries = Annotated[int | None, Option(help="Retries of a request that fails. Default: 6.")]
MaxNewTokens = Annotated[int | None, Option(help="The longest reply. Default: 256.")]
Temperature = Annotated[float | None, Option(help="Default: 0, which is greedy.")]
RepetitionPenalty = Annotated[float | None, Option(help="For local models and vLLM. Default: 1, which is none.")]
Judges = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A local model, an entailment model, or a name at --judge-base-url. Repeatable."),
]
JudgeBaseUrl = Annotated[str | None, Option(metavar="URL", help="The OpenAI-compatible endpoint that serves --judge.")]
JudgeMode = Annotated[
    str | None, Option(help="How a local judge scores: expected (the default), or written, with reasons.")
]
JudgeMaxTokens = Annotated[int | None, Option(help="The longest written verdict. Default: 512.")]
JudgeTemplateOptions = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="A chat template variable for a local judge alone.")
]
Rubric = Annotated[str | None, Option(help="reference (the default), which marks the gold; blind; or a text file.")]
AuditQuestions = Annotated[int | None, Option(help="Questions in the judge's audit, up to 120. Default: 60.")]
Tau = Annotated[float | None, Option(help="The scale of LNRS's length factor, in tokens. Default: 100.")]
LengthTokenizer = Annotated[
    str | None,
    Option(metavar="NAME", help="Whose tokenizer counts lengths, or words. Default: the first local model, else gpt2."),
]
HideTexts = Annotated[
    bool | None,
    Option(
        "--hide-texts/--show-texts",
        help="Keep texts and images off the page and the tables, or show them. The run remembers the choice. "
        "Default: hide those of sets with no open licence.",
    ),
]
Trains = Annotated[
    list[str] | None,
    Option(help="scenarios (the default), social_iqa, pub, NAME:SPLIT, or a file of questions or of preferences."),
]
TrainLimit = Annotated[int | None, Option(help="In place of --limit, for the training sets.")]
Objectives = Annotated[list[str] | None, Option(help="dpo (the default), sft, or another of TRL's losses, like ipo.")]
Lora = Annotated[list[int] | None, Option(metavar="RANK", help="Tune adapters of this rank. Default: 0, for none.")]
LoraAlpha = Annotated[float | None, Option(help="Default: twice the rank.")]
Recipe = Annotated[str | None, Option(help="small (the default), or paper: that of Wu et al. for 7B models.")]
LearningRate = Annotated[float | None, Option(help="Default: by size, from 1e-4 at 135M to TRL's default at 7B.")]
BatchSize = Annotated[int | None, Option(help="Questions per step, over all processes. Default: 8.")]
Epochs = Annotated[int | None, Option(help="Default: 1.")]
Beta = Annotated[float | None, Option(help="DPO's beta. Default: 0.1.")]
LabelSmoothing = Annotated[float | None, Option(help="For robust, exo_pair, udpo and aot. Default: 0.")]
Warmup = Annotated[float | None, Option(help="The share of the steps that warm up. Default: 0.1.")]
WarmupSteps = Annotated[int | None, Option(help="In place of that share.")]
Schedule = Annotated[str | None, Option(help="After the warm-up: constant (the default), linear or cosine.")]
Optimizer = Annotated[str | None, Option(help="adamw (the default) or rmsprop.")]
MaxGradNorm = Annotated[float | None, Option(help="Default: 1.")]
MaxLength = Annotated[int | None, Option(help="Drop and count longer training questions. Default: the context.")]
MaxPromptLength = Annotated[int | None, Option(help="The same for the prompt alone.")]
MicroBatchSize = Annotated[int | None, Option(help="Questions held at once; a larger batch accumulates its gradient.")]
ActivationCheckpointing = Annotated[
    bool | None, Option("--activation-checkpointing", help="Save memory by running each block again.")
]
CheckpointSteps = Annotated[int | None, Option(help="Steps between the checkpoints to resume from. Default: 100.")]
ReportTo = Annotated[list[str] | None, Option(help="A reporter of the trainer, like tensorboard. Default: none.")]
KeepWeights = Annotated[bool | None, Option("--keep-weights", help="Store each arm's tuned weights in weights/.")]
FreeAnswers = Annotated[
    bool | None, Option("--free-answers", help="Keep each arm's free answers, so that a judge can be added later.")
]
Quantize = Annotated[str | None, Option(help="8bit or 4bit weights, through bitsandbytes. Tuning then needs --lora.")]
DeviceMap = Annotated[str | None, Option(help="Spread one model over the GPUs: auto, balanced or sequential.")]
TrustRemoteCode = Annotated[bool | None, Option("--trust-remote-code", help="Run the model repository's own code.")]

RUN = {
    "out": Out,
    "config": Config,
    "dry_run": DryRun,
    "limit": Limit,
    "device": Device,
    "dtype": Dtype,
    "hide_texts": HideTexts,
}
LOADING = {"quantize": Quantize, "device_map": DeviceMap, "trust_remote_code": TrustRemoteCode}
PROMPTS = {
    "sample_seed": SampleSeed,
    "data_dir": DataDir,
    "prompt_format": PromptFormats,
    "system": System,
    "template_option": TemplateOptions,
    "chat_template": ChatTemplate,
}
STIMULI = {"stimuli": Stimuli, "factor": Factors, "per_cell": PerCell}
RECIPE = {
    "train_limit": TrainLimit,
    "recipe": Recipe,
    "learning_rate": LearningRate,
    "batch_size": BatchSize,
    "epochs": Epochs,
    "beta": Beta,
    "label_smoothing": LabelSmoothing,
    "lora_alpha": LoraAlpha,
    "warmup": Warmup,
    "warmup_steps": WarmupSteps,
    "schedule": Schedule,
    "optimizer": Optimizer,
    "max_grad_norm": MaxGradNorm,
    "max_length": MaxLength,
    "max_prompt_length": MaxPromptLength,
    "micro_batch_size": MicroBatchSize,
    "activation_checkpointing": ActivationCheckpointing,
    "checkpoint_steps": CheckpointSteps,
    "report_to": ReportTo,
}
ANSWERING = {
    "samples": Samples,
    "max_new_tokens": MaxNewTokens,
    "temperature": Temperature,
    "repetition_penalty": RepetitionPenalty,
    "base_url": BaseUrl,
    "api_key_env": KeyVariable,
    "request_option": RequestOptions,
}
JUDGING = {
    "judge": Judges,
    "judge_base_url": JudgeBaseUrl,
    "rubric": Rubric,
    "judge_mode": JudgeMode,
    "judge_max_tokens": JudgeMaxTokens,
    "judge_api_key_env": KeyVariable,
    "judge_request_option": RequestOptions,
    "judge_template_option": JudgeTemplateOptions,
}
SCORES = {"tau": Tau, "length_tokenizer": LengthTokenizer, "audit_questions": AuditQuestions}
CONNECTION = {"concurrency": Concurrency, "max_retries": MaxRetries}
