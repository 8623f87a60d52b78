import zipfile
from pathlib import Path

from hatchling.build import build_wheel

ROOT = Path(__file__).parents[2]


def test_a_wheel_holds_every_file_of_the_package(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    with zipfile.ZipFile(tmp_path / build_wheel(str(tmp_path))) as wheel:
        packed = {Path(name) for name in wheel.namelist() if ".dist-info/" not in name}

    assert packed == {path for path in Path("memroute").rglob("*") if path.is_file() and path.suffix != ".pyc"}
    assert {path.suffix for path in packed} >= {".html", ".css", ".js", ".svg", ".json", ".npz", ".txt", ".typed"}
