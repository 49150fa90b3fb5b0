import pytest

import tfrecord_lite as tfr


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tfr.write("in", ({"id": n, "label": n % 4, "a": 1, "b": 2, "c": 3} for n in range(100)))


def test_count_takes_several_conditions_from_a_pipe(cli):
    with open("in", "rb") as stream:
        result = cli("count", "-", "--where", "label = 3", "--where", "id < 20", stdin=stream)
    assert result.stdout == "5\n"


def test_copy_passes_on_every_flag(cli):
    flags = "--start 10 -n 30 --sample 20 --seed 3 --keep id,label --keep a,b --drop label"
    flags += " --rename a=b,b=a --rename id=n --split x=0.5,y=0.5 --stratify label"
    cli("copy", "in", "-o", "out/", "--where", "label < 2", *flags.split())
    x, y = ([*tfr.read(f"out/{name}.tfrecord", dict.fromkeys("nab", int))] for name in "xy")
    tfr.copy("in", "sample", where="label < 2", start=10, limit=30, sample_size=20, seed=3)
    assert sorted(record["n"] for record in x + y) == [r["id"] for r in tfr.read("sample")]
    assert abs(sum(record["n"] % 4 for record in x) - sum(record["n"] % 4 for record in y)) <= 1
    assert (x[0]["a"], x[0]["b"]) == (2, 1)
    assert [*next(tfr.read("out/x.tfrecord"))] == ["a", "b", "n"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--where", "label => 3"], "\n  label => 3\n        ^\n"),
        (["--where", "lable = 3"], "Did you mean 'label'?"),
        (["--rename", "a"], "OLD=NEW"),
        (["--rename", "a=x", "--rename", "a=y"], "two names"),
        (["--rename", "a=b"], "adding --drop b"),
        (["--stratify", "label"], "--stratify needs --split"),
    ],
)
def test_a_mistake_is_explained_and_nothing_is_written(cli, tmp_path, flags, message):
    assert message in cli("copy", "in", "-o", "out", *flags, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
