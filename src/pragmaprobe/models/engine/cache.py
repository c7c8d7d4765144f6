"""Where a model's finished batches are kept."""

from pragmaprobe.caching import Store
from pragmaprobe.models.identity import Identity, has_hooks
from pragmaprobe.models.model import Model
from pragmaprobe.storage import cache_folder

FORMAT = 1


def cache_for(model: Model) -> Store | None:
    """No key can vouch for a model that carries somebody else's hooks or edits, or whose weights are offloaded."""
    if model.tracer or has_hooks(model) or any(weight.is_meta for weight in model.network.parameters()):
        return None
    return Store(cache_folder() / f"batches-v{FORMAT}" / Identity.of(model).cache_key())
