"""Episodes with every form of value that `tfds.write` infers a feature for."""

import numpy as np
from PIL import Image


def episodes():
    random = np.random.default_rng(0)

    def pixels(*shape, dtype=np.uint8):
        return random.integers(0, np.iinfo(dtype).max, shape, dtype)

    def step(number):
        return {
            "action": random.normal(size=7).astype(np.float32),
            "state": random.normal(size=2),
            "reward": number / 10,
            "discount": 1.0,
            "is_first": number == 0,
            "instruction": "tidy up\0",
            "words": ["é"] * number,
            "points": random.normal(size=(number, 3)).astype(np.float32),
            "map": random.normal(size=(number + 1, number + 2)).astype(np.float16),
            "ids": pixels(number, dtype=np.uint32),
            "contacts": [{"force": n / 3} for n in range(number)],
            "observation": {
                "image": pixels(4, 5, 3),
                "crop": pixels(number + 1, 2, 4),
                "depth": pixels(2, 2, 1, dtype=np.uint16),
            },
        }

    for number in range(3):
        yield {
            "steps": (step(n) for n in range(number + 2)),
            "episode_metadata": {"file/path": f"{number}.npy", "empty": {}},
            "hash": 2**64 - 1 if number else 1,
            "score": [1, 0.5, 0.1][number],
            "tokens": [*range(number)],
            "ragged": [[1], [2, 3], []][: number + 1],
            "blob": b"\xff\0",
            "grid": random.normal(size=(number + 1, 3 - number)),
            "spectrum": np.array([1 + 2j], np.complex64),
            "photo": pixels(2, 2, 1 if number else 3),
            "video": pixels(number + 1, 2, 2, 3),
            "objects": [{"name": "cat", "corners": [0.5] * (n + 1)} for n in range(number)],
        }


def columns(episode):
    """An episode as it is read: each list of dicts becomes a dict of columns."""

    def transposed(rows, names):
        return {name: [row[name] for row in rows] for name in names}

    rows = [*episode["steps"]]
    steps = transposed(rows, rows[0])
    steps["observation"] = transposed(steps["observation"], rows[0]["observation"])
    steps["contacts"] = transposed(
        [transposed(each, ["force"]) for each in steps["contacts"]], ["force"]
    )
    return episode | {
        "steps": steps,
        "objects": transposed(episode["objects"], ["name", "corners"]),
    }


def random_examples(seed):
    """Three examples of one random structure, and the values that must be read from them."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def size(minimum):
        fixed = pick(None, 1, 2)
        return lambda: fixed or int(random.integers(minimum, 3))

    def leaf():
        dtype = pick(
            "bool", "uint8", "int16", "uint32", "uint64", "float16", "float64", "complex64"
        )
        sizes, side, channels = [size(0) for _ in range(pick(0, 1, 2))], size(1), pick(1, 3, 4)
        return pick(
            lambda: np.asarray(random.random([each() for each in sizes]) * 99).astype(dtype),
            lambda: np.asarray(random.random([each() for each in sizes]) * 99).astype(dtype),
            lambda: random.integers(0, 256, (side(), 2, channels), np.uint8),
            lambda: Image.fromarray(random.integers(0, 256, (side(), 2, 2), np.uint8)),
            lambda: pick("", "é", b"\xff"),
            lambda: pick(1, 0.1, 123456789.0),
            lambda: pick(1, 2, 3, None),
        )

    def feature(depth, kind=None):
        """A function that makes a value, and one that gives a value, or nested lists, as read."""
        kind = kind or (pick("leaf", "list", "list", "dict") if depth else "leaf")
        if kind == "leaf":
            return leaf(), lambda value: value
        if kind == "list":
            (make, read), length = feature(depth - 1, pick(None, "dict")), size(1)
            return lambda: [make() for _ in range(length())], read
        names = ["a", "value", "b/c"][: pick(0, 1, 1, 2, 2, 3)]
        members = {name: feature(max(depth - 1, 0)) for name in names}
        return (
            lambda: {name: make() for name, (make, _) in members.items()},
            lambda value: {name: read(column(value, name)) for name, (_, read) in members.items()},
        )

    def column(value, name):
        return [column(row, name) for row in value] if isinstance(value, list) else value[name]

    name = pick("x", "steps")
    make, read = feature(2, "dict" if name == "steps" else None)
    values = [[make(), make()] if name == "steps" else make() for _ in range(3)]
    return [{"id": 1, name: each} for each in values], [
        {"id": 1, name: read(each)} for each in values
    ]


def assert_equal(one, other):
    """Compares values exactly, whether they are in arrays or lists, and text or bytes."""

    def plain(value):
        if isinstance(value, dict):
            return {name: plain(member) for name, member in value.items()}
        if isinstance(value, np.ndarray | np.generic | Image.Image):
            return plain(np.asarray(value).tolist())
        if isinstance(value, list):
            return [*map(plain, value)]
        return value.encode() if isinstance(value, str) else value

    for first, second in zip(plain(one), plain(other), strict=True):
        assert first.keys() == second.keys()
        for name in first:
            assert first[name] == second[name], name
