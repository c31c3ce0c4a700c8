"""The Ray engine. Importing this package loads no Ray; running it does."""

from ray_efttsa.engines.ray.options import Ray

__all__ = ["Ray"]
