"""Episodes with every form of value that `tfds.write` infers a feature for."""

import numpy as np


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
            "optional": number or None,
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


def assert_equal(one, other):
    """Compares values exactly, whether they are in arrays or lists, and text or bytes."""

    def plain(value):
        if isinstance(value, dict):
            return {name: plain(member) for name, member in value.items()}
        if isinstance(value, np.ndarray | np.generic):
            return plain(value.tolist())
        if isinstance(value, list):
            return [*map(plain, value)]
        return value.encode() if isinstance(value, str) else value

    for first, second in zip(plain(one), plain(other), strict=True):
        assert first.keys() == second.keys()
        for name in first:
            assert first[name] == second[name], name
