import subprocess
import sys

import pytest

import pepe_nb as pn
from pepe_nb.models.local import catalog


def test_a_spec_is_a_name_a_file_or_a_hub_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert catalog.resolve("SmolLM2-360M").name == "smollm2-360m"
    assert catalog.resolve("acme/tiny-GGUF/q4/a.gguf") == catalog.HubFile("acme/tiny-GGUF", "q4/a.gguf")

    on_disk = tmp_path / "acme" / "tiny" / "a.gguf"
    on_disk.parent.mkdir(parents=True)
    on_disk.write_bytes(b"GGUF")
    assert catalog.resolve("acme/tiny/a.gguf") == on_disk
    monkeypatch.setenv("HOME", str(tmp_path))
    assert catalog.resolve("~/acme/tiny/a.gguf") == on_disk


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("smollm2-1.7", "Did you mean 'smollm2-1.7b'"),
        ("", "local:smollm2-1.7b, local:smollm2-360m, local:PATH.gguf"),
        ("acme/tiny", "OWNER/REPO/FILE.gguf"),
        ("x" * 5000, "Unknown local model"),
        ("absent.gguf", "no model file at .*absent.gguf"),
        ("./models/old/absent.gguf", "no model file"),
        ("~nobody-here/absent.gguf", "no model file"),
        ("acme/tiny/../../../absent.gguf", "no model file"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_spec_says_what_to_write(spec, message):
    with pytest.raises(pn.PepeError, match=message):
        catalog.resolve(spec)


def test_a_file_that_is_no_model_is_refused(tmp_path):
    (tmp_path / "a.gguf").write_text("version https://example.com/spec/v1")
    with pytest.raises(pn.PepeError, match="not a GGUF model"):
        catalog.resolve(str(tmp_path / "a.gguf"))


def test_validating_imports_nothing_heavy():
    code = (
        "import sys; from pepe_nb.models.local.catalog import resolve; resolve('smollm2-1.7b');"
        "print(*{'numpy', 'httpx', 'gguf', 'huggingface_hub', 'xllamacpp'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
