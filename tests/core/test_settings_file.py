"""Whatever tee.yaml or site.yaml holds, the answer is data or a clear error."""

import pytest

from snakemake_tee.core import policy
from snakemake_tee.core.errors import TeeError
from snakemake_tee.node.slurm import site_defaults


def nest(shape):
    lines = (f"x{n}: &a{n} " + shape % ", ".join([f"*a{n - 1}"] * 9) for n in range(1, 30))
    return "x0: &a0 {k: v}\n" + "\n".join(lines) + "\n"


BAD = {
    "number": ("max_mem_mb: 0x_", "not a valid int"),
    "long number": ("max_mem_mb: " + "1" * 5000, "not a valid int"),
    "truth": ("sealed: !!bool x", "not a valid bool"),
    "empty": ("sealed: !!float ''", "not a valid float"),
    "escape": ('sealed: ["\\UFFFFFFFF"]', "not valid YAML"),
    "aliases as a key": (nest("[%s]") + "? *a29\n: 1", "name must be plain text"),
    "aliases": (nest("[%s]"), "more than a million"),
    "merges": (nest("{<<: [%s]}"), "more than a million"),
    "circle": ("sealed: &a [*a]", "nested too deeply"),
    "depth": ("[" * 5000, "nested too deeply"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_yaml_is_named(case, tmp_path, monkeypatch):
    text, cause = BAD[case]
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path))
    (tmp_path / "snakemake-tee").mkdir()
    for name, load in {
        "tee.yaml": lambda: policy.load(tmp_path),
        site_defaults.FILE_NAME: site_defaults.load,
    }.items():
        (tmp_path / name).write_text(text)
        with pytest.raises(TeeError, match=cause):
            load()


def test_a_folder_may_be_named_like_a_date(tmp_path):
    (tmp_path / "tee.yaml").write_text("release: &dates [2025-02-30, 2025-02-28]\nallow_plain: *dates")
    settings = policy.load(tmp_path)
    assert settings.release == settings.allow_plain == ["2025-02-30", "2025-02-28"]
