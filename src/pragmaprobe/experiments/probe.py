"""The options of `probe`."""

from typing import Annotated, Any

from pydantic import AfterValidator, PlainSerializer

from pragmaprobe.experiments import command
from pragmaprobe.experiments.options import RatingOptions, StimulusSettings
from pragmaprobe.options import Name, option
from pragmaprobe.runs.commands import run_alone


def _classifier(probe: Any) -> Any:
    from pragmaprobe.analysis.classifiers import classifier

    return None if probe is None else classifier(probe)


class ProbeSettings(RatingOptions, StimulusSettings):
    """Read each factor from each layer with probes, beside a bag of words and an untrained model."""

    probe: Annotated[Any, AfterValidator(_classifier), PlainSerializer(lambda own: own and own.text)] = option(
        None,
        "A scikit-learn classifier, like 'sklearn.svm.LinearSVC(C=0.1)'. The finding then rests on it.",
        metavar="CLASSIFIER",
    )
    test: Name | None = option(
        None, "Other stimuli with the same factors, to test the probes on as well.", resume="content", names="data"
    )
    direct: str | None = option(
        None, "One direct act, for cue dominance. Default: interrogative=request.", metavar="LEVEL=LEVEL"
    )


if __name__ == "__main__":
    run_alone(command("probe"))
