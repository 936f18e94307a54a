import os
import re
import subprocess
import sys
from pathlib import Path


def test_the_tutorials_commands_do_what_it_says(tmp_path):
    """All but the block that starts `adloom up`, which the other tests here cover."""
    page = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
    script = "".join(code for code in re.findall(r"```sh\n(.*?)```", page, re.DOTALL) if "adloom up" not in code)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-e", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    plain, with_features = map(float, re.findall(r"version \d (?:trained|promoted) \(AUC ([\d.]+)", done.stdout))
    assert with_features > plain + 0.02 and "ctr: refused" in done.stdout and "ctr: version 2, newest" in done.stdout
