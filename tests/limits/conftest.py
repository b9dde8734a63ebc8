import pytest

pytest.register_assert_rewrite("tests.limits.capped")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def text_recipe(folder):
    def write(name="rows.csv", content=b"text,label\ngood,1\nbad,0\n", keys="", **others):
        for own, data in {name: content, **others}.items():
            (folder / own).write_bytes(data)
        (folder / "recipe.toml").write_text(f'kind = "text"\n{keys}\n[splits.train]\nfiles = "{name}"\n')
        return folder / "recipe.toml"

    return write
