"""A connection to a model, and the `provider:model` shorthand for one."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from pepe_nb.errors import PepeError
from pepe_nb.jsonio import digest
from pepe_nb.network import SECRET_FIELD, secrets_in
from pepe_nb.traces.prices import PriceList, Rates, listed

APIS = {
    "openai": "openai",
    "openai-completions": "openai",
    "responses": "responses",
    "openai-responses": "responses",
    "azure": "azure",
    "anthropic": "anthropic",
    "anthropic-messages": "anthropic",
    "local": "local",
}
# provider: (api, address, variable that moves it, variable with the key)
PROVIDERS = {
    "openai": ("openai", "https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
    "anthropic": ("anthropic", "https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    "openrouter": ("openai", "https://openrouter.ai/api/v1", "OPENROUTER_BASE_URL", "OPENROUTER_API_KEY"),
    "ollama": ("openai", "http://localhost:11434/v1", "OLLAMA_HOST", "OLLAMA_API_KEY"),
}
WAYS_TO_GET_A_MODEL = """Name one with models=[...] or model= (--models on the command line):
  local:smollm2-1.7b   on this machine, no key (the 'local' extra; downloads 3.4 GB once)
  openai:NAME          with OPENAI_API_KEY; OPENAI_BASE_URL selects any compatible server
  anthropic:NAME       with ANTHROPIC_API_KEY
  openrouter:NAME      with OPENROUTER_API_KEY
  ollama:NAME          with Ollama running
or pass a pn.Model, or add a connection under "models" in config.json."""

_AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
_NUMBERS = ("temperature", "max_tokens", "max_retries", "input_price", "output_price", "cached_input_price")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


@dataclass(frozen=True, repr=False)
class Model:
    """Where a model is and how to call it.

    Example:
        pn.Model("qwen3", base_url="http://127.0.0.1:8080/v1", temperature=0)

    Attributes:
        model: The id that the provider knows it by or, with no `base_url`, `provider:model`.
        base_url: By default the provider's own, or `OPENAI_BASE_URL` / `ANTHROPIC_BASE_URL`.
        api: `openai` (chat completions), `responses`, `anthropic` (Messages), `azure` or `local`.
        api_key: By default the provider's usual variable, which is sent only to the provider's own address.
        name: The label in results; by default `model`.
        temperature: Like `max_tokens`, it is sent only if you set it.
        headers: Extra headers for each request.
        input_price: Per million tokens, like the other two prices. Without them, cost is
            estimated from list prices where the provider is known, and is missing elsewhere.
        max_retries: Further tries of one request after a passing fault.
        options: Extra fields for the request's body, such as `{"reasoning_effort": "low"}`.
        recordings: A file of stored responses to answer from, with no request. The demo uses one.
        provider: Whose list prices apply where the address doesn't tell, as behind a gateway.
        prompt_cache: Whether to ask the provider to cache prompts, where it has to be asked.
    """

    model: str
    base_url: str | None = None
    _: KW_ONLY
    api: str = "openai"
    api_key: str | None = None
    name: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict, hash=False)
    input_price: float | None = None
    output_price: float | None = None
    cached_input_price: float | None = None
    max_retries: int = 4
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    recordings: str | Path | None = None
    provider: str | None = None
    prompt_cache: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.model, str) or not self.model.strip():
            raise PepeError('A model needs its id, as in pn.Model("qwen3", base_url=...).')
        self._set(name=str(self.name or self.model), headers=self.headers or {}, options=self.options or {})
        if not self.base_url and self.api != "local" and is_shorthand(self.model):
            self._expand_shorthand()
        if self.api not in APIS:
            raise PepeError(
                f"Model {self.name!r} uses the API {self.api!r}, which pepe_nb does not speak. "
                "It speaks openai (chat completions), responses, azure and anthropic (Messages)."
            )
        self._set(api=APIS[self.api])
        if self.api != "local":
            self._find_address_and_key()
        self._check_settings()

    def __repr__(self) -> str:
        return f"Model({self.model!r}, name={self.name!r}, api={self.api!r}, at={self.address!r})"

    @property
    def address(self) -> str:
        """The base URL without the parts that can hold a key."""
        if self.api == "local":
            return "this machine"
        url = urlsplit(self.base_url or "")
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"

    def _set(self, **values: Any) -> None:
        vars(self).update(values)  # frozen for everyone else

    def _expand_shorthand(self) -> None:
        provider, _, name = self.model.partition(":")
        if provider == "local":
            self._set(
                model=name, api="local", temperature=0 if self.temperature is None else self.temperature
            )
            return
        api, official, url_variable, key_variable = PROVIDERS[provider]
        url = os.environ.get(url_variable, "").strip() or official
        if api == "openai" and APIS.get(self.api) == "responses":
            api = "responses"
        self._set(model=name, api=api, provider=self.provider or provider)
        self._set(base_url=_ollama_url(url) if provider == "ollama" else url)
        if self.api_key is None:
            self._take_key_from(key_variable)

    def _find_address_and_key(self) -> None:
        azure = os.environ.get("AZURE_OPENAI_ENDPOINT")
        maker = "anthropic" if self.api == "anthropic" else "openai"
        _, official, url_variable, key_variable = PROVIDERS[maker]
        usual = os.environ.get(url_variable) or official
        if not self.base_url:
            self._set(provider=self.provider or ("azure" if self.api == "azure" else maker))
        url = self.base_url or (azure if self.api == "azure" else usual)
        if not (origin := _origin(url)):
            raise PepeError(f"Model {self.name!r} needs a base_url such as http://127.0.0.1:8080/v1.")
        if self.api_key is None:
            if self.api == "azure" or (self.api == "responses" and origin == _origin(azure)):
                self._take_key_from("AZURE_OPENAI_API_KEY")
            elif origin in (_origin(usual), _origin(official)):
                self._take_key_from(key_variable)
        self._set(base_url=str(url).strip(), api_key=self.api_key and str(self.api_key).strip())

    def _take_key_from(self, variable: str) -> None:
        self._set(api_key=os.environ.get(variable, ""))
        token = os.environ.get("ANTHROPIC_AUTH_TOKEN", "").strip()
        if token and self.api == "anthropic" and "authorization" not in map(str.lower, self.headers):
            self._set(headers={"authorization": f"Bearer {token}", **self.headers})

    def _check_settings(self) -> None:
        for key in ("tools", "mcp_servers"):
            given = self.options.get(key, [])
            if not (isinstance(given, list | tuple) and all(isinstance(tool, Mapping) for tool in given)):
                example = '[{"type": "web_search"}]'
                raise PepeError(f"Model {self.name!r}: options[{key!r}] must be a list such as {example}.")
        for key in _NUMBERS:
            if (value := getattr(self, key)) is None and key != "max_retries":
                continue
            whole = key.startswith("max_")
            valid = isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf
            if not valid or (whole and value % 1):
                what = "a whole number" if whole else "a number"
                raise PepeError(f"Model {self.name!r}: {key} must be {what}, 0 or more, not {value!r}.")
            # NumPy's numbers, as from a sweep, are not JSON.
            self._set(**{key: int(value) if whole or isinstance(value, int) else float(value)})
        for name, value in {**self.headers, "api_key": self.api_key or ""}.items():
            if not (
                _HEADER_NAME.fullmatch(name)
                and isinstance(value, str)
                and value.isascii()
                and value.isprintable()
            ):
                raise PepeError(
                    f"Model {self.name!r}: {name!r} can't go in a header. "
                    "It must be plain ASCII text on one line."
                )


def is_shorthand(text: str) -> bool:
    provider, _, name = text.partition(":")
    return bool(name) and provider in (*PROVIDERS, "local")


def on_azure(model: Model) -> bool:
    url = urlsplit(model.base_url or "")
    return (
        model.api == "azure"
        or "/openai/deployments/" in url.path
        or (url.hostname or "").endswith(_AZURE_HOSTS)
    )


def own_rates(model: Model) -> Rates | None:
    """The prices that the user gave. Claude's cache is priced in Anthropic's proportions to them."""
    if (fresh := model.input_price) is None or model.output_price is None:
        return None
    cached, written, written_1h = (0.1, 1.25, 2) if is_claude(model) else (1, 1, 1)
    cached_price = fresh * cached if model.cached_input_price is None else model.cached_input_price
    return Rates(fresh, model.output_price, cached_price, fresh * written, fresh * written_1h)


def list_prices(model: Model) -> PriceList | None:
    return None if model.api == "local" else listed(model.model, model.provider, model.address)


def is_claude(model: Model) -> bool:
    return "claude" in model.model.lower()


def has_price(model: Model) -> bool:
    """Whether its answers will come with a cost."""
    reports_it = model.provider == "openrouter" or model.address.startswith("https://openrouter.ai")
    return bool(own_rates(model) or reports_it or list_prices(model))


def settings_of(model: Model) -> dict[str, Any]:
    """What a run keeps of a model. Keys and headers are left out."""
    given = {key: value for key in _NUMBERS if (value := getattr(model, key)) is not None}
    where = {"name": model.name, "model": model.model, "api": model.api, "address": model.address}
    return where | given | ({"options": dict(model.options)} if model.options else {})


def check_ready(model: Model) -> None:
    """Raise now what the first request would certainly run into."""
    if model.recordings:
        if not Path(model.recordings).is_file():
            raise PepeError(f"Model {model.name!r}: its recordings file {model.recordings} is missing.")
    elif model.api == "local":
        from pepe_nb.models.local.catalog import resolve

        resolve(model.model)
    elif not secrets_of(model):
        for _, official, _, variable in PROVIDERS.values():
            if official.startswith("https") and _origin(model.base_url) == _origin(official):
                raise PepeError(f"Model {model.name!r} needs a key. Set {variable}, or give it an api_key.")


def secrets_of(model: Model) -> list[str]:
    return secrets_in(model.base_url, [*model.headers.items(), ("key", model.api_key or "")])


def identity_of(model: Model) -> list[Any]:
    """What decides who answers, keys aside, so that a new key keeps the cache and can resume a run."""
    query = [] if model.api == "local" else parse_qsl(urlsplit(model.base_url or "").query)
    fields = [field for field in (*model.headers.items(), *query) if not SECRET_FIELD.search(field[0])]
    return [model.api, model.address, model.model, sorted(fields)]


def model_hash(model: Model) -> str:
    return digest(identity_of(model), model.temperature, model.max_tokens, dict(model.options))


def _ollama_url(host: str) -> str:
    """OLLAMA_HOST may lack any of its parts. As in Ollama's client, a scheme brings its own default port."""
    if "://" not in host:
        name, slash, path = host.partition("/")
        host = f"http://{name if re.search(r':[0-9]+$', name) else name + ':11434'}{slash}{path}"
    return host.replace("://:", "://127.0.0.1:").rstrip("/").removesuffix("/v1") + "/v1"


def _origin(url: Any) -> tuple[str, str, int | None] | None:
    try:
        parts = urlsplit(str(url).strip())
        valid = parts.scheme in ("http", "https") and parts.hostname
        return (parts.scheme, parts.hostname or "", parts.port) if valid else None
    except ValueError:
        return None
