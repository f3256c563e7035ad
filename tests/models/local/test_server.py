"""The real llama.cpp, on a tiny model with random weights that our own converter makes."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest

import pepe_nb as pn
from pepe_nb.models.local import server as local
from pepe_nb.tools.builtin import builtin_tool

pytest.importorskip("xllamacpp")
gguf = pytest.importorskip("gguf")
convert = pytest.importorskip("pepe_nb.models.local.convert")

WIDTH = 64
TOOLS = [{"type": "function", "function": {"name": "find_order", "parameters": {"type": "object"}}}]
CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
CHATML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
PLAIN = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"


def checkpoint():
    """The files of a one-layer model, and its weights."""
    control = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokens = [*control, *gguf.vocab.bytes_to_unicode().values(), "ab"]
    square = [f"self_attn.{p}_proj" for p in "qkvo"] + [f"mlp.{p}_proj" for p in ("up", "down", "gate")]
    shapes = {"embed_tokens": (len(tokens), WIDTH), "norm": (WIDTH,)}
    shapes |= {f"layers.0.{name}": (WIDTH, WIDTH) for name in square}
    shapes |= {f"layers.0.{name}_layernorm": (WIDTH,) for name in ("input", "post_attention")}
    random = np.random.default_rng(0)
    weights = {name: random.integers(-64, 64, shape).astype("<f4") / 256 for name, shape in shapes.items()}
    header, data = {"__metadata__": {}}, b""
    for name, values in weights.items():
        raw = (values.view("<u4") >> 16).astype("<u2").tobytes()
        header[f"model.{name}.weight"] = {"shape": values.shape, "data_offsets": [len(data), len(data + raw)]}
        data += raw
    config = {
        "num_hidden_layers": 1,
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e4,
        "vocab_size": len(tokens),
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    tokenizer = {
        "model": {"vocab": {token: index for index, token in enumerate(tokens)}, "merges": ["a b"]},
        "added_tokens": [{"content": token, "special": True} for token in control],
    }
    head = json.dumps(header).encode()
    return weights, {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "model.safetensors": len(head).to_bytes(8, "little") + head + data,
    }


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def make(template=None):
        if template:
            monkeypatch.setattr(convert, "chatml_with_tools", lambda: template)
        for name, data in checkpoint()[1].items():
            (tmp_path / name).write_bytes(data)
        convert.convert(tmp_path, tmp_path / "tiny é.gguf", "Q8_0")
        return str(tmp_path / "tiny é.gguf")

    yield make
    local._stop_all()


def post(served, path, body):
    url, key = served
    headers = {"Authorization": f"Bearer {key}"}
    return httpx.post(url.removesuffix("/v1") + path, json=body, headers=headers, trust_env=False, timeout=60)


def test_a_named_model_is_converted_and_its_download_removed(hub):
    weights, hub.files = checkpoint()
    path = Path(hub.fetch("smollm2-360m")[0].strip())
    assert [entry for entry in hub.cache.iterdir() if entry.suffix != ".lock"] == [path]

    read = {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors}
    assert len(read) == len(weights)
    np.testing.assert_array_equal(read["output_norm.weight"], weights["norm"])
    np.testing.assert_allclose(read["blk.0.attn_v.weight"], weights["layers.0.self_attn.v_proj"], atol=0.002)
    paired = weights["layers.0.self_attn.q_proj"][[0, 16, 1, 17]]
    np.testing.assert_allclose(read["blk.0.attn_q.weight"][:4], paired, atol=0.002)


def test_one_server_on_loopback_needs_its_key_and_comes_back_if_it_dies(tiny):
    spec = tiny()
    with ThreadPoolExecutor() as pool:
        (served,) = set(pool.map(local.serve, [spec] * 3))
    url, key = served
    assert url.startswith("http://127.0.0.1:") and url.endswith("/v1")
    assert post(served, "/v1/chat/completions", CHAT).status_code == 200
    assert post((url, "wrong"), "/v1/chat/completions", CHAT).status_code == 401

    process = local._servers[Path(spec)].process
    assert key not in " ".join(process.args)
    process.kill()
    process.wait()
    again = local.serve(spec)
    assert again[1] != key
    assert post(again, "/v1/chat/completions", CHAT).status_code == 200


def test_the_model_sees_the_tools_its_calls_and_their_results(tiny):
    calls = [
        {"id": str(n), "type": "function", "function": {"name": "find_order", "arguments": f'{{"n": {n}}}'}}
        for n in (1, 2)
    ]
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Where are they?"},
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "tool_call_id": "1", "content": "shipped"},
        {"role": "tool", "tool_call_id": "2", "content": "lost"},
    ]
    prompt = post(local.serve(tiny()), "/apply-template", {"messages": messages, "tools": TOOLS}).json()[
        "prompt"
    ]
    assert "Be brief." in prompt and "shipped" in prompt and "lost" in prompt
    assert json.loads(prompt.split("<tools>")[1].split("</tools>")[0])[0]["name"] == "find_order"
    assert json.loads(prompt.split("<tool_call>")[-1].split("</tool_call>")[0]) == [
        {"name": "find_order", "arguments": {"n": n}} for n in (1, 2)
    ]
    assert prompt.endswith("Where are they?<|im_end|>\n<|im_start|>assistant\n")


def test_only_the_built_in_read_file_is_shown_without_its_line_range(tiny):
    served = local.serve(tiny())
    ours = builtin_tool("read_file").schema
    for schema, shown in ((ours, False), (ours | {"description": "Read from my archive."}, True)):
        tools = [{"type": "function", "function": schema}]
        assert (
            "offset" in post(served, "/apply-template", CHAT | {"tools": tools}).json()["prompt"]
        ) == shown


def test_a_chatml_template_that_drops_tools_is_replaced(tiny, capsys):
    served = local.serve(tiny(CHATML))
    assert "find_order" in post(served, "/apply-template", CHAT | {"tools": TOOLS}).json()["prompt"]
    assert "ignores tools" in capsys.readouterr().err


def test_any_other_template_that_drops_tools_refuses_them(tiny):
    served = local.serve(tiny(PLAIN))
    assert post(served, "/v1/chat/completions", CHAT).status_code == 200
    refused = post(served, "/v1/chat/completions", CHAT | {"tools": TOOLS})
    assert refused.status_code == 400
    assert "ignores tools" in refused.text


def test_a_truncated_file_is_an_error_with_the_cause(tiny):
    path = Path(tiny())
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(pn.PepeError, match=r"(?s)could not load .*tiny é.gguf.*corrupted or incomplete"):
        local.serve(str(path))


def test_a_missing_extra_is_named_before_any_download(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    monkeypatch.setattr(local, "model_file", lambda source: pytest.fail("downloaded"))
    with pytest.raises(pn.PepeError, match="'local' extra"):
        local.serve("smollm2-1.7b")


def test_the_server_stops_when_its_parent_is_killed(tiny):
    code = "import sys; from pepe_nb.models.local.server import serve; print(*serve(sys.argv[1])); input()"
    command = [sys.executable, "-u", "-c", code, tiny()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:
        served = parent.stdout.readline().split()
        assert post(served, "/v1/chat/completions", CHAT).status_code == 200
        parent.kill()
    with pytest.raises(httpx.TransportError):
        for _ in range(200):
            post(served, "/v1/chat/completions", CHAT)
            time.sleep(0.05)
