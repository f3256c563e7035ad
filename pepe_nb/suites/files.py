"""Suite files: finding them, reading them, and changing them without losing anything."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pepe_nb import limits
from pepe_nb.checks.grading import as_phrases, is_text_key
from pepe_nb.checks.kinds import refuse_conflict
from pepe_nb.errors import PepeError, unknown
from pepe_nb.jsonio import parse_json, read_bounded, write_atomically
from pepe_nb.suites import setups
from pepe_nb.suites.case import Case, case_ids
from pepe_nb.text import clean, cleaned, hide, known_secrets, map_text, may_hold, shorten

Entry = dict[str, Any]  # a case exactly as its file has it

BUNDLED = Path(__file__).parent / "bundled"
_BAD_NAME = re.compile(r'^[.\s]|\s$|[/\\:*?"<>|\x00-\x1f\ud800-\udfff]')
_JSON_ESCAPE = re.compile(r"\\(?:u(00[0-9a-f]{2})|.)")


class _Typed(float):
    """A number that remembers how it was typed, so that 1.50 under `contains` is the text "1.50"."""

    typed: str

    @classmethod
    def parse(cls, text: str) -> "_Typed":
        number = cls(text)
        number.typed = text
        return number


class SuiteFiles:
    """The suites of one home: `evals/NAME.json`, in front of the bundled ones."""

    def __init__(self, home: Path) -> None:
        self.folder = home / "evals"
        self._lock = home / "pepe_nb" / "suites.lock"  # outside evals/, which people keep in git

    def own(self) -> dict[str, Path]:
        """The user's suite files, by name."""
        return _json_files(self.folder)

    def paths(self) -> dict[str, Path]:
        """Every suite that can be run, sorted by name."""
        return dict(sorted((_json_files(BUNDLED) | self.own()).items()))

    def path(self, name: str) -> Path:
        paths = self.paths()
        if (name := suite_name(name)) not in paths:
            raise PepeError(f"{unknown('suite', name, paths)} Suites are read from {self.folder}.")
        return paths[name]

    def load(self, name: str) -> list[Case]:
        path = self.path(name)
        return parse_cases(_entries(path), str(path))

    def entries(self, name: str) -> list[Entry]:
        """The suite's cases as written, once they are known to be valid."""
        path = self.path(name)
        parse_cases(entries := _entries(path), str(path))
        return entries

    def overview(self) -> list[dict[str, Any]]:
        """A row for each suite. A broken one has its error in place of a count."""
        rows = []
        for name, path in self.paths().items():
            row: dict[str, Any] = {"suite": name, "origin": "bundled" if path.parent == BUNDLED else "user"}
            try:
                row["cases"] = len(parse_cases(_entries(path), str(path)))
            except PepeError as error:
                row["error"] = str(error)
            rows.append(row | {"path": str(path)})
        return rows

    @contextmanager
    def edit(self, name: str, *, create: bool = False) -> Iterator[list[Entry]]:
        """Lock the user's file and yield its cases (none for a new file) to be changed in place.

        The file is rewritten only if it was valid, still is, and differs. `create` makes even an empty one.
        """
        name = suite_name(name)
        with self.locked():
            path = self.own().get(name, self.folder / f"{name}.json")
            written = as_written(path) if path.exists() else []
            before = setups.filled_in(written, path)
            parse_cases(before, str(path))
            entries = map_text(before, str)  # a copy, in which no two cases share their setup
            yield entries
            was, secrets = list(map(_compact, before)), known_secrets()
            now, known = list(map(_compact, entries)), set(was)
            for index in (index for index, text in enumerate(now) if text not in known):
                parse_cases([entries[index]], f"Not saved: suite {name!r}", first=index + 1)
                entries[index] = without_keys(entries[index], secrets)
            if now != was or (create and not path.exists()):
                short, spares = setups.said_once(entries, written, path)
                if len(data := dump(short)) > limits.SUITE_BYTES:
                    size = limits.SUITE_BYTES // limits.MB
                    raise PepeError(f"Not saved: the suite would pass {size} MB. Start another.")
                parse_json(data, f"Not saved: suite {name!r}")  # never write what we would refuse to read
                for spare, setup in spares.items():
                    write_atomically(spare, dump(setup))
                write_atomically(path, data)

    def remove(self, name: str, case: str) -> Case:
        """Remove the case with this name or id."""
        case = str(case)
        if self.path(name).parent == BUNDLED:
            raise PepeError(f"Suite {name!r} is bundled. Make your own copy first: ws.seed() or eval --seed.")
        with self.edit(name) as entries:
            cases = parse_cases(entries, name)
            ids = case_ids(cases)
            found = [index for index, key in enumerate(ids) if case in (key, cases[index].name)]
            if not found:
                raise PepeError(f"In suite {name!r}: {unknown('case', case, (c.name for c in cases))}")
            if len(found) > 1:
                choices = ", ".join(ids[index] for index in found)
                raise PepeError(f"{len(found)} cases are named {case!r}. Pass one's case_id: {choices}.")
            del entries[found[0]]
        return cases[found[0]]

    def seed(self) -> list[str]:
        """Copy the bundled suites that the user has no file for, and return their names."""
        with self.locked():
            own = self.own()
            new = {name: path for name, path in _json_files(BUNDLED).items() if name not in own}
            for path in new.values():
                write_atomically(self.folder / path.name, path.read_bytes())
        return sorted(new)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes from writing in `evals/`."""
        from filelock import FileLock, Timeout

        lock = FileLock(self._lock, timeout=60)
        try:
            self._lock.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise PepeError(f"Another process has held {self._lock} for a minute. Try again.") from None
        except OSError as error:
            raise PepeError(f"Can't write in {self.folder.parent}: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()


def suite_name(name: Any) -> str:
    """The name, checked to be one plain file name inside evals/."""
    if isinstance(name, str) and name.lower().endswith(".json"):
        name = name[: -len(".json")]
    if not isinstance(name, str) or not name or _BAD_NAME.search(name) or len(name.encode()) > 200:
        raise PepeError(
            f"{name!r:.80} can't be a suite name. A suite is one file inside evals/, "
            'so use a plain name such as "support", with no slashes or leading dot.'
        )
    return name


def parse_cases(entries: list[Any], where: str, first: int = 1) -> list[Case]:
    cases = []
    for number, entry in enumerate(entries, first):
        if not isinstance(entry, dict) or not all(isinstance(key, str) for key in entry):
            raise PepeError(f'{where}, case {number}: a case is an object, such as {{"prompt": "Hello"}}.')
        try:
            cases.append(Case(**entry))
        except PepeError as error:
            label = shorten(str(entry.get("name") or entry.get("prompt") or "no name"), 60)
            raise PepeError(f"{where}, case {number} ({label}): {error}") from None
    return cases


def dump(entries: Any) -> bytes:
    """JSON laid out as Pepe writes it, so that a change by either shows as a small diff."""
    text = _compact(entries, indent=2)
    return clean(_JSON_ESCAPE.sub(lambda m: f"\\u{m[1].upper()}" if m[1] else m[0], text)).encode()


def _compact(entries: Any, indent: int | None = None) -> str:
    try:
        return json.dumps(entries, indent=indent, sort_keys=True, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise PepeError(f"Not saved: a case holds a value that JSON can't ({error}).") from None


def without_keys(entry: Entry, secrets: list[str]) -> Entry:
    """The case with these keys hidden, but for checks that may be looking for a leak of one."""
    if not (found := may_hold(repr(entry), secrets)):
        return entry
    safe: Entry = map_text(entry, lambda text: hide(text, found))
    if isinstance(expect := entry.get("expect"), dict):
        safe["expect"] |= {key: expect[key] for key in ("not_contains", "matches") if key in expect}
    return safe


def _json_files(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in sorted(folder.glob("[!.]*.[jJ][sS][oO][nN]")):
        if path.stem in found:
            raise PepeError(f"{found[path.stem]} and {path.name} are the same suite. Rename one.")
        found[path.stem] = path
    return found


def _entries(path: Path) -> list[Any]:
    return setups.filled_in(as_written(path), path)


def as_written(path: Path) -> list[Any]:
    """The file's cases, unchecked, and with shared setups only named."""
    refuse_conflict(data := read_bounded(path, "Split it."), path)
    # Pepe refuses a lone surrogate, and so does a DataFrame.
    entries = cleaned(parse_json(data, str(path), parse_float=_Typed.parse))
    if not isinstance(entries, list):
        found = "an object" if isinstance(entries, dict) else "a single value"
        raise PepeError(
            f"{path}, line 1: a suite is a list of cases, [{{...}}, {{...}}], but this is {found}."
        )
    for entry in entries:
        expect = entry.get("expect") if isinstance(entry, dict) else None
        if isinstance(expect, dict):
            expect |= {key: as_phrases(value) for key, value in expect.items() if is_text_key(key)}
    return entries
