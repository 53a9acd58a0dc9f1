"""What may decide which images are computed together. With fewer bits than float32, that changes the rounding."""

from enum import Enum, auto


class Batching(Enum):
    FASTEST = auto()
    """Free memory sizes each pass, and an image's features come from whichever batch first held it."""
    REPEATABLE = auto()
    """A batch's answers depend on that batch alone. A loaded model is recognised by giving stored answers again."""
    FIRST_RELEASE = auto()
    """The same, in the arithmetic of version 0.1.0: the tower takes one image at a time, and nothing is fused."""
