"""Users' data files. pandas, SciPy and scikit-learn are imported only when one is read."""

from ray_efttsa.problems.data.dataset import DataFile, Dataset

__all__ = ["DataFile", "Dataset"]
