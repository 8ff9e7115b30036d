"""The public name for how pairs are read."""

from longloom.datasets.qa.files import PairReading

__all__ = ["PairReading"]
