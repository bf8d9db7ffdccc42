import runpy
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def test_the_settings_page_is_current(capsys):
    runpy.run_path(str(DOCS / "make_settings.py"), run_name="__main__")
    assert (DOCS / "settings.md").read_text() == capsys.readouterr().out, "run make settings"
