"""Images with their captions. Pixels are read only when they are needed."""

import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import xxhash
from PIL import Image, ImageOps

from pragmaprobe.data.datasets.scenes import Scene
from pragmaprobe.data.sampling import in_turn
from pragmaprobe.errors import PragmaprobeError, first_line
from pragmaprobe.storage import digest

MOST_PIXELS = 80_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_NAMED_FAULTS = 5


@dataclass(frozen=True)
class CaptionedImage:
    item: str
    captions: tuple[str, ...]
    source: Path | Scene
    split: str = ""

    @property
    def drawn(self) -> bool:
        return isinstance(self.source, Scene)

    def load(self) -> Image.Image:
        """In RGB, upright, and on white where it is transparent."""
        return self.source.draw() if isinstance(self.source, Scene) else _opened(self.source)

    @cached_property
    def content_hash(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.load().tobytes() if self.drawn else Path(str(self.source)).read_bytes())


@dataclass(frozen=True)
class ImageSet:
    name: str
    images: Sequence[CaptionedImage]
    credit: str

    def __len__(self) -> int:
        return len(self.images)

    @property
    def drawn(self) -> bool:
        return all(image.drawn for image in self.images)

    @property
    def content_hash(self) -> str:
        return digest([(image.item, image.captions, image.content_hash) for image in self.images])

    def only(self, images: Iterable[CaptionedImage]) -> "ImageSet":
        return replace(self, images=tuple(images))

    def sample(self, limit: int | None, seed: int) -> "ImageSet":
        """A smaller sample is the start of a larger one, whatever the order of the file."""
        named = {image.item: image for image in self.images}
        return self.only(named[item] for item in islice(in_turn(dict.fromkeys(named), seed), limit))


def require_readable(images: Sequence[CaptionedImage]) -> None:
    def fault(image: CaptionedImage) -> str | None:
        try:
            image.load()
        except PragmaprobeError as error:
            return str(error)
        return None

    with (
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        ThreadPoolExecutor() as pool,
    ):
        faults = list(filter(None, pool.map(fault, images)))
    if faults:
        more = f" So with {len(faults) - _NAMED_FAULTS} more images." if len(faults) > _NAMED_FAULTS else ""
        raise PragmaprobeError(" ".join(faults[:_NAMED_FAULTS]) + more)


def _opened(path: Path) -> Image.Image:
    if not path.is_file():
        raise PragmaprobeError(f"The image {path} is missing; restore it, remove its rows, or check --images.")
    try:
        with Image.open(path, formats=_FORMATS) as file:
            if file.width * file.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            image = ImageOps.exif_transpose(file)
    except Image.DecompressionBombError as error:
        raise PragmaprobeError(f"The image {path} has more than {MOST_PIXELS:,} pixels; scale it down.") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise PragmaprobeError(f"The image {path} is broken ({first_line(error)}); save it as JPEG or PNG.") from error
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey to white.
        image = image.convert("I").point(lambda value: value / 256).convert("L")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
