import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def run_page(name):
    """Run a page's Python examples in order, and return the names that they define."""
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / name).read_text("utf-8"), re.S | re.M)
    names = {"__name__": __name__}
    for block in blocks:
        exec(compile(block, name, "exec"), names)
    assert blocks
    return names
