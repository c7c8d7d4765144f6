"""A simulated accelerator with two cards. It computes on the CPU, and refuses what a GPU would.

Importing this changes torch for the whole process. It cannot test autocast, kernels or `== "cuda"` branches.
"""

import os
import weakref

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

NAME = "sim"
aten = torch.ops.aten
_INDEXING = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default}
_COPYING = {aten.copy_.default, aten._to_copy.default}


class Backend(_DummyBackendModule):
    def device_count(self):
        return 2

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


_setup_privateuseone_for_python_backend(NAME, Backend())


class Memory:
    """The bytes that each card holds."""

    def __init__(self):
        self.held, self.peak, self.limit, self.refusals, self.operations = {}, 0, float("inf"), 0, [0, 0]
        self.used = 0

    def take(self, storage):
        if (key := id(storage)) not in self.held:
            if self.used + (size := storage.nbytes()) > self.limit:
                self.refusals += 1
                # As MPS says it, which has no class for the error.
                raise RuntimeError("MPS backend out of memory (simulated)")
            self.held[key] = weakref.ref(storage, lambda _: self._free(key, size))
            self.used += size
            self.peak = max(self.peak, self.used)

    def _free(self, key, size):
        del self.held[key]
        self.used -= size


MEMORY = Memory()


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values, device):
        if values.dtype == torch.float64:
            raise TypeError("This device has no float64.")
        MEMORY.take(values.untyped_storage())
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        wrapper = torch.Tensor._make_wrapper_subclass(cls, values.shape, **layout, dtype=values.dtype, device=device)
        wrapper.values_, wrapper.card = values, device
        return wrapper

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch._C.TensorBase.data.__set__(self, other)
        self.values_, self.card = other.values_, other.card

    def tolist(self):
        return self.values_.tolist()

    def numpy(self, **options):
        raise TypeError("Use Tensor.cpu() to copy the tensor to host memory first.")

    def untyped_storage(self):
        return self.values_.untyped_storage()

    def data_ptr(self):
        return self.values_.data_ptr()

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def __repr__(self):
        return f"{self.values_!r} on {self.device}"

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


def _card(device):
    return torch.device(NAME, device.index or 0) if device is not None and device.type == NAME else None


def _mapped(change, values):
    if type(values) in (list, tuple):
        return type(values)([_mapped(change, each) for each in values])
    return change(values) if isinstance(values, torch.Tensor) else values


def _run(func, args, kwargs):
    tensors = []

    def unwrapped(tensor):
        tensors.append(tensor)
        return getattr(tensor, "values_", tensor)

    inner, options = _mapped(unwrapped, args), {name: _mapped(unwrapped, each) for name, each in kwargs.items()}
    cards, asked = {each.card for each in tensors if type(each) is OnDevice}, kwargs.get("device")
    if not cards and not _card(asked):
        return func(*args, **kwargs)
    if func not in _COPYING:
        # Indices and single numbers may come from the CPU.
        indices = {id(each) for each in args[1]} if func in _INDEXING else ()
        others = [each for each in tensors if type(each) is not OnDevice and id(each) not in indices and each.dim()]
        if len(cards) > 1 or (cards and others):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {func} found several.")
    target = cards.pop() if asked is None else _card(asked)
    found = func(*inner, **options | ({"device": torch.device("cpu")} if _card(asked) else {}))
    if func is aten.copy_.default:
        return args[0]
    if target is None:
        return found
    MEMORY.operations[target.index] += 1
    found = _mapped(lambda each: OnDevice(each, target), found)
    return return_and_correct_aliasing(func, args, kwargs, found) if func._schema.is_mutable else found


class Factories(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})


def _as_index(values):
    return torch.as_tensor(values, dtype=None if len(values) else torch.long)


def _keeping_ties(move):
    """A GPU takes a tied weight in place. A tensor of another class would be made anew for each of its owners."""

    def moved(network, *args, **kwargs):
        places = [(own, name, each) for own in network.modules() for name, each in own._parameters.items()]
        move(network, *args, **kwargs)
        first = {}
        for own, name, each in places:
            own._parameters[name] = first.setdefault(id(each), own._parameters[name])
        return network

    return moved


class FromPython(TorchFunctionMode):
    """torch builds a tensor from Python's values below the reach of a dispatch mode."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in (torch.tensor, torch.as_tensor) and _card(device := torch.device(kwargs.get("device") or "cpu")):
            return func(*args, **kwargs | {"device": "cpu"}).to(device)
        if args and isinstance(args[0], OnDevice):
            if func is torch.Tensor.new_tensor:
                return torch.tensor(args[1], dtype=kwargs.get("dtype", args[0].dtype)).to(args[0].device)
            if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
                index = args[1] if isinstance(args[1], tuple) else (args[1],)
                listed = (_as_index(each) if isinstance(each, list | np.ndarray) else each for each in index)
                values = (
                    each if torch.is_tensor(each) else torch.tensor(each, dtype=args[0].dtype) for each in args[2:]
                )
                args = (args[0], tuple(listed), *values)
        return func(*args, **kwargs)


def install():
    """From here on, pragmaprobe's `auto` means this device."""
    import transformers

    from pragmaprobe.models import devices

    devices.present_devices = lambda: [NAME, "cpu"]
    torch.nn.Module.to = _keeping_ties(torch.nn.Module.to)
    transformers.modeling_utils.caching_allocator_warmup = lambda *arguments: None
    torch.accelerator.empty_cache = lambda: None
    # The modes hold only in this thread.
    torch.autograd.set_multithreading_enabled(False)
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"
    generator = torch.Generator
    torch.Generator = type("Generator", (generator,), {"__new__": lambda cls, device="cpu": generator.__new__(cls)})
    transformers.TrainingArguments.device = property(lambda self: self._setup_devices and torch.device(NAME, 0))
    Factories().__enter__()
    FromPython().__enter__()
