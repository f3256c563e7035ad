"""SmolLM2 360M, downloaded on first use."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

import pepe_nb as pn
from pepe_nb.models.local import catalog, download, server

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


@pytest.fixture
def llama_server():
    """llama.cpp's own build: a server that shares no code with ours."""
    program = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")
    if not program:
        pytest.skip("llama-server is not on PATH, and LLAMA_SERVER is not set")
    model = download.model_file(catalog.NAMED["smollm2-360m"])
    template = Path(server.__file__).with_name("chatml_with_tools.jinja")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, "-m", model, "--jinja", "--chat-template-file", template, "-c", "2048", "-np", "1"]
    with subprocess.Popen(
        [*command, "--host", "127.0.0.1", "--port", str(port), "--api-key", "k3y"]
    ) as child:
        try:
            while child.poll() is None:
                with suppress(httpx.TransportError):
                    if httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success:
                        break
                time.sleep(0.2)
            assert child.poll() is None
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            child.kill()


def test_the_whole_loop_on_an_independent_server(ws, llama_server):
    asked = []

    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        asked.append(city)
        return "It is 17 degrees and foggy."

    model = pn.Model("smollm2", llama_server, api_key="k3y", temperature=0, max_tokens=80)
    # With most wordings, so small a model is within rounding of calling the tool again for ever.
    prompt = "Use a <tool_call> to get the weather. Then repeat what the tool said."
    agent = pn.Agent("weather", prompt, [get_weather], model)
    trace = ws.ask("Use get_weather to get the weather in Lisbon.", agent, timeout=600)
    assert (trace.outcome, trace.tools, asked) == ("ok", ["get_weather"], ["Lisbon"])

    ws.promote(trace.id, "weather", contains="17")
    results = ws.run("weather", agent=agent, timeout=600, progress=False)
    assert results["passed"].tolist() == [True]
    assert (results["tokens_in"] > 0).all()


def test_after_the_primer_the_prompt_cache_changes_nothing():
    url, key = server.serve("smollm2-360m")
    system = {"role": "system", "content": "You are a patient teacher of geography. " * 8}
    body = {"messages": [system, {"role": "user", "content": "Describe Peru."}]}
    body |= {"temperature": 0, "max_tokens": 8, "logprobs": True}
    with httpx.Client(headers={"Authorization": f"Bearer {key}"}, trust_env=False, timeout=300) as http:

        def send(request):
            return http.post(f"{url}/chat/completions", json=request).json()

        cold = send(body | {"cache_prompt": False})
        send(server.primer(body))
        warm = send(body)
    assert warm["usage"]["prompt_tokens_details"]["cached_tokens"] > 50
    assert warm["choices"][0]["logprobs"] == cold["choices"][0]["logprobs"]
