from pragmaprobe.experiments.commands import run_alone
from pragmaprobe.experiments.judge_audit.command import command

if __name__ == "__main__":
    run_alone(command)
