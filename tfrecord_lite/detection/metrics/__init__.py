"""Statistics of a dataset, and the scores of a model's predictions."""
