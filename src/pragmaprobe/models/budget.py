"""The memory that a run has for one model."""

from dataclasses import dataclass

import torch

from pragmaprobe.errors import PragmaprobeError

CPU_PROGRAM, GPU_PROGRAM = 1.05e9, 0.6e9
"""In bytes: Python with its libraries, and a GPU's driver with its workspaces."""


@dataclass(frozen=True)
class Budget:
    """In bytes, on the device of one process."""

    device: torch.device
    dtype: torch.dtype
    """Of the arithmetic, outside of training."""
    limit: float | None
    """None for a device that is only planned for. The plan is then the one that needs least."""
    weights: float
    quantized: bool = False
    reserved: float = 0
    """For what stays beside the weights: tuned weights and their optimizer, or the states that a study has read."""
    is_shared: bool = False
    """Whether the limit is the whole of a machine's memory. Other programs need some, and running out is fatal."""
    held_tokens: int = 0
    """For each token that a pass runs, how many earlier ones it holds the keys of."""

    @property
    def program(self) -> float:
        return CPU_PROGRAM if self.device.type == "cpu" else GPU_PROGRAM

    @property
    def taken(self) -> float:
        return self.program + self.weights + self.reserved

    @property
    def spare(self) -> float:
        """What is left for a pass."""
        return (self.limit or 0) - self.taken

    def fits(self, peak: float) -> bool | None:
        return None if self.limit is None else peak <= self.limit

    def columns(self, peak: float) -> dict[str, object]:
        """For a dry run."""
        return {"peak_memory_gb": round(peak / 1e9, 2), "fits": self.fits(peak)}

    def refusal(self, work: str, peak: float, options: dict[str, float]) -> PragmaprobeError:
        """`options` are flags that would need less, each with its peak."""
        fitting = [f"{flags} ({need / 1e9:.1f} GB)" for flags, need in options.items() if self.fits(need)]
        advice = f"These would fit: {'; '.join(fitting)}." if fitting else "Use a smaller model, or a larger device."
        spread = " --device-map auto spreads a model over several GPUs." if self.device.type == "cuda" else ""
        return PragmaprobeError(
            f"{work} needs about {peak / 1e9:.1f} GB of memory on {self.device.type}, and has "
            f"{(self.limit or 0) / 1e9:.1f}. {advice}{spread} If there is more memory, give it as --memory GB."
        )
