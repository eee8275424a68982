import pytest

from streamclf.errors import UsageError
from tests.outputs.outputs import save_model, save_numbers, snapshot


@pytest.fixture
def lake(tmp_path, monkeypatch):
    (tmp_path / "data/month=1").mkdir(parents=True)
    (tmp_path / "data/month=1/a.parquet").touch()
    (tmp_path / "link").symlink_to("data")
    (tmp_path / "alias.parquet").symlink_to("data/month=1/a.parquet")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("save", [save_model, save_numbers])
@pytest.mark.parametrize(
    ("output", "given", "message"),
    [
        ("data", "data/month=1/a.parquet", "would replace the input"),
        ("data/month=1/a.parquet", "data/month=1/a.parquet", "would replace the input"),
        ("link", "data/month=1/a.parquet", "would replace the input"),
        ("data", "link/month=1/a.parquet", "would replace the input"),
        ("data", "alias.parquet", "would replace the input"),
        ("data/out", "data/", "lies among the input"),
        ("data/out", "data/*", "lies among the input"),
        ("data/month=1/out", "link/month=*", "lies among the input"),
        ("data/month=1/../out", "link", "lies among the input"),
    ],
)
def test_inputs_are_never_replaced_or_added_to(lake, save, output, given, message):
    before = snapshot(lake)
    with pytest.raises(UsageError, match=message):
        save(output, inputs=[given], overwrite=True)
    assert snapshot(lake) == before


@pytest.mark.parametrize("output", ["dat", "data2", "data/_scores", "a::b", "[x] é*"])
def test_neighbours_and_hidden_names_are_allowed(lake, output):
    save_numbers(output, inputs=["data", str(lake / "alias.parquet")])
    assert (lake / output / "_SUCCESS").exists()


@pytest.mark.parametrize("pattern", ["data/**/*.parquet", "data/*/*.parquet", "*/*/part-*"])
def test_a_glob_must_not_match_the_parts(lake, pattern):
    with pytest.raises(UsageError, match="lies among the input"):
        save_numbers("data/out", inputs=[pattern])
    save_numbers("data/_out", inputs=[pattern])
    save_model("data/model", inputs=[pattern])


def test_an_output_may_lie_where_a_glob_does_not_reach(lake):
    save_numbers("data/out", inputs=["data/month=*/*.parquet", "data/*.parquet"])
    assert (lake / "data/out/_SUCCESS").exists()


def test_no_output_lies_deep_inside_another(lake):
    save_model("model")
    with pytest.raises(UsageError, match="holds only a model"):
        save_numbers("model/arrays/scores")
