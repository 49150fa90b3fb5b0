# REMOVE-ALIAS: this whole file.
import numpy as np


def is_below(score: float, min_score: float) -> bool:
    return bool(score < np.float32(min_score))
