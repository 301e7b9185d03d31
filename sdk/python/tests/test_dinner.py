"""examples/dinner, as a user runs it."""

import subprocess
import sys
from pathlib import Path

DINNER = Path(__file__).parents[3] / "examples/dinner/dinner.py"


def test_five_assistants_settle_a_date_and_the_history_has_it_all(tmp_path):
    done = subprocess.run([sys.executable, DINNER], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    lines = done.stdout.splitlines()
    assert lines[0] == "me: Dinner next week? Which evenings are you free?"
    assert sorted(lines[1:5]) == [
        'bob: {"evenings":["Saturday","Friday","Sunday"]}',
        'cat: {"evenings":["Sunday","Saturday","Friday","Thursday"]}',
        'dan: {"evenings":["Friday","Thursday","Saturday"]}',
        'eve: {"evenings":["Saturday","Thursday","Friday"]}',
    ]
    assert "Which evening?" in lines[5]
    assert lines[-1] == "me: Saturday it is, at seven."
