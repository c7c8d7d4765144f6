"""The `pragmaprobe` command."""

from pragmaprobe.experiments.commands import new_app
from pragmaprobe.experiments.compare.command import command as compare
from pragmaprobe.experiments.crossover.command import command as crossover
from pragmaprobe.experiments.evaluate.command import command as evaluate
from pragmaprobe.experiments.human_study.command import command as human_study
from pragmaprobe.experiments.intervene.command import command as intervene
from pragmaprobe.experiments.judge_audit.command import command as judge_audit
from pragmaprobe.experiments.layer_depth.command import command as layer_depth
from pragmaprobe.experiments.lnrs.command import command as lnrs
from pragmaprobe.experiments.probe.command import command as probe
from pragmaprobe.experiments.prompting.command import command as prompting
from pragmaprobe.experiments.refgame.command import command as refgame
from pragmaprobe.experiments.tune.command import command as tune
from pragmaprobe.experiments.tuning_study.command import command as tuning_study
from pragmaprobe.upkeep import cache, report

app = new_app()
app.command("layer-depth")(layer_depth)
app.command("crossover")(crossover)
app.command("probe")(probe)
app.command("compare")(compare)
app.command("evaluate")(evaluate)
app.command("prompting")(prompting)
app.command("lnrs")(lnrs)
app.command("judge-audit")(judge_audit)
app.command("human-study")(human_study)
app.command("tune")(tune)
app.command("tuning-study")(tuning_study)
app.command("intervene")(intervene)
app.command("refgame")(refgame)
app.command("report")(report)
app.command("cache")(cache)


@app.callback(no_args_is_help=True)
def studies() -> None:
    """Find out whether, and at which layers, a language model represents what a speaker means."""


def main() -> None:
    app(prog_name="pragmaprobe")
