"""The public name for how text is cut into records."""

from longloom.datasets.gptsan.layout import Layout

__all__ = ["Layout"]
