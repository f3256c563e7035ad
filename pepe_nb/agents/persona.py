"""A configured agent's system prompt, from the files in its workspace."""

from pathlib import Path

from pepe_nb.errors import PepeError

_SECTIONS = ("IDENTITY.md", "BOOT.md", "TOOLS.md")


def system_prompt(folder: Path, seed: str) -> str:
    """Pepe's parts in Pepe's order, less its built-in rules, indexes and clock."""
    parts = [_read(folder / "SOUL.md") or seed.strip()]
    parts += [f"## {name}\n{text}" for name in _SECTIONS if (text := _read(folder / name))]
    if others := sorted(
        path.name for path in folder.glob("*.md") if path.name not in ("SOUL.md", *_SECTIONS)
    ):
        parts.append(f"Files in your workspace: {', '.join(others)}")
    return "\n\n".join(filter(None, parts))


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig").strip()
    except FileNotFoundError:
        return ""
    except (OSError, UnicodeError) as error:
        raise PepeError(f"Can't read {path}: {getattr(error, 'strerror', 'save it as UTF-8')}.") from None
