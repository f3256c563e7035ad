"""Suite files: finding them, reading them, and changing them without losing anything."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pepe_nb import limits
from pepe_nb.checks.grading import as_phrases, is_text_key
from pepe_nb.errors import PepeError, unknown
from pepe_nb.jsonio import digest, parse_json, read_bounded, write_atomically
from pepe_nb.notes import Note, warn
from pepe_nb.suites import setups
from pepe_nb.suites.case import Case, case_ids
from pepe_nb.text import clean, cleaned, hide, known_secrets, map_text, shorten
from pepe_nb.tools.kinds import refuse_conflict

Entry = dict[str, Any]  # a case exactly as its file has it

BUNDLED = Path(__file__).parent / "bundled"
LEAK_CHECKS = ("not_contains", "matches")  # may be looking for a leak of a key, so they keep it
_BAD_NAME = re.compile(r'^[.\s]|\s$|[/\\:*?"<>|\x00-\x1f\ud800-\udfff]')
_DRAFT = re.compile(r"\.[0-9a-f]{32}\.tmp")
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
        self.home, self.folder = home, home / "evals"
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

    def hiding(self, name: str) -> list[Note]:
        """A note if writing this suite would put a new file in front of a bundled one."""
        is_bundled = name not in self.own() and name in self.paths()
        return [Note("hides_bundled", name)] if is_bundled else []

    def load(self, name: str) -> list[Case]:
        path = self.path(name)
        return parse_cases(self._read(path), str(path))

    def entries(self, name: str) -> list[Entry]:
        """The suite's cases as written, once they are known to be valid."""
        path = self.path(name)
        parse_cases(entries := self._read(path), str(path))
        return entries

    def _read(self, path: Path) -> list[Any]:
        entries = setups.filled_in(written := as_written(path), path)
        self._tell_of_edits(written, path)
        return entries

    def _tell_of_edits(self, written: list[Any], path: Path) -> None:
        """Reading must not rewrite the file, so an edit by hand shows until the next write. Say it once."""
        if notes := setups.edited_by_hand(written, path):
            told = self._lock.with_name(f"told-{digest(path.name)}")
            state = digest(list(map(str, notes)), [setups.setup_of(entry) for entry in written])
            if not told.exists() or told.read_text() != state:
                warn(notes)
                with suppress(PepeError), self.locked():
                    write_atomically(told, state.encode())
                    self._remove_leftovers()

    def overview(self) -> list[dict[str, Any]]:
        """A row for each suite. A broken one has its error in place of a count."""
        rows = []
        for name, path in self.paths().items():
            row: dict[str, Any] = {"suite": name, "origin": "bundled" if path.parent == BUNDLED else "user"}
            try:
                row["cases"] = len(self.load(name))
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
            with self.staged(name, create=create) as (entries, writes):
                yield entries
            self.write(writes)

    @contextmanager
    def staged(self, name: str, *, create: bool = False) -> Iterator[tuple[list[Entry], dict[Path, bytes]]]:
        """As `edit`, for one who holds the lock. The files to `write` are there once the block has ended."""
        path = self.own().get(name, self.folder / f"{name}.json")
        written = as_written(path) if path.exists() else []
        before = setups.filled_in(written, path)
        parse_cases(before, str(path))
        self._tell_of_edits(written, path)
        entries = map_text(before, str)  # a copy, in which no two cases share their setup
        writes: dict[Path, bytes] = {}
        yield entries, writes
        was, secrets = list(map(_compact, before)), known_secrets()
        now, known = list(map(_compact, entries)), set(was)
        for index in (index for index, text in enumerate(now) if text not in known):
            parse_cases([entries[index]], f"Not saved: suite {name!r}", first=index + 1)
            entries[index] = without_keys(as_read(entries[index]), secrets)
            now[index] = _compact(entries[index])
        if now != was or (create and not path.exists()):
            short, spares = setups.said_once(entries, written, path)
            if len(data := dump(short)) > limits.SUITE_BYTES:
                size = limits.SUITE_BYTES // limits.MB
                raise PepeError(f"Not saved: the suite would pass {size} MB. Start another.")
            parse_json(data, f"Not saved: suite {name!r}")  # never write what we would refuse to read
            writes |= {spare: dump(setup) for spare, setup in spares.items()} | {path: data}

    def write(self, writes: dict[Path, bytes]) -> None:
        """Write all of these files or, if one fails, none."""
        done: dict[Path, bytes | None] = {}
        try:
            for path, data in writes.items():
                before = path.read_bytes() if path.exists() else None
                write_atomically(path, data)
                done[path] = before
        except BaseException:
            for path, before in done.items():
                if before is None:
                    path.unlink()
                else:
                    write_atomically(path, before)
            raise
        if writes:
            self._remove_leftovers()

    def restore(self, name: str, cases: list[Entry], data: bytes | None) -> None:
        """If the suite holds these cases again, give it the bytes that it had with them, or no file."""
        with self.locked():
            if name in self.own() and dump(self.entries(name)) == dump(cases):
                if data is None:
                    self.own()[name].unlink()
                    self._remove_leftovers()
                elif not setups.needs_spare(as_written(self.path(name), data)):
                    self.write({self.path(name): data})

    def _remove_leftovers(self) -> None:
        """Text that left the suites must not stay in a spare copy, or in the draft of a killed writer."""
        drafts = [path for path in self.folder.glob("**/.*.tmp") if _DRAFT.fullmatch(path.name)]
        for path in [*drafts, *setups.unused_spares(self.folder, self.own().values())]:
            path.unlink(missing_ok=True)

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

        lock = FileLock(self._lock, timeout=60, is_singleton=True)  # so that its holder can take it again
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


def label_of(entry: Entry) -> str:
    return repr(shorten(str(entry.get("name") or entry.get("prompt") or entry.get("case_id")), 60))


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
    """The case with these keys hidden, and any that are known by their shape."""
    if (safe := hide(entry, secrets)) is entry:
        return entry
    if isinstance(expect := entry.get("expect"), dict):
        safe["expect"] |= {key: expect[key] for key in LEAK_CHECKS if key in expect}
    return safe


def _json_files(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in sorted(folder.glob("[!.]*.[jJ][sS][oO][nN]")):
        if path.stem in found:
            raise PepeError(f"{found[path.stem]} and {path.name} are the same suite. Rename one.")
        found[path.stem] = path
    return found


def as_written(path: Path, data: bytes | None = None) -> list[Any]:
    """The file's cases, unchecked, and with shared setups only named."""
    data = read_bounded(path, "Split it.") if data is None else data
    refuse_conflict(data, path)
    entries = parse_typed(data, str(path))
    if not isinstance(entries, list):
        found = "an object" if isinstance(entries, dict) else "a single value"
        raise PepeError(
            f"{path}, line 1: a suite is a list of cases, [{{...}}, {{...}}], but this is {found}."
        )
    return list(map(as_read, entries))


def parse_typed(data: bytes | str, where: str) -> Any:
    return parse_json(data, where, parse_float=_Typed.parse)


def as_read(entry: Any) -> Any:
    """The case as a file gives it back: a number that is a phrase is text, and no surrogate is alone."""
    entry = cleaned(entry)  # Pepe refuses those, and so does a DataFrame
    if isinstance(entry, dict) and isinstance(expect := entry.get("expect"), dict):
        phrases = {key: as_phrases(value) for key, value in expect.items() if is_text_key(key)}
        return entry | {"expect": expect | phrases}
    return entry
