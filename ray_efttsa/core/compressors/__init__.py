"""Compressors Q with E‖Q[v] − v‖² ≤ (1 − δ)‖v‖², as error feedback requires."""

from ray_efttsa.core.compressors.base import Compressor
from ray_efttsa.core.compressors.quantizers import QSGD, Half, Sign
from ray_efttsa.core.compressors.sparsifiers import RandK, TopK

__all__ = ["QSGD", "Compressor", "Half", "RandK", "Sign", "TopK"]
