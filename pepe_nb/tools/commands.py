"""What a shell command line runs, and whether that changes anything."""

import re
import shlex
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from pepe_nb.tools import sql

if TYPE_CHECKING:
    from tree_sitter import Language, Node

Words = tuple[str, ...]

# Beside a command line, these say how it is run or shown, and not what it does.
INCIDENTAL = frozenset(
    """
    description explanation is_background justification login max_output_length max_output_tokens reason
    run_in_background security_risk thought timeout timeout_ms timeout_seconds tty yield_time_ms
    """.split()  # noqa: SIM905
)
LINE_KEYS = ("command", "cmd", "commands", "command_line", "argv")
_SHELL_TOOL = re.compile(
    r"(?:.*[_.:/-])?(?:bash|shell|sh|zsh|terminal|console|cli|(?:run|exec|execute)(?:_?(?:command|cmd)s?)?)"
    r"(?:_?(?:command|cmd|tool|call|exec|execute|run)s?)?|command|cmd",
    re.I,
)
_SHELLS = {"bash", "sh", "zsh", "dash"}
# These run the rest of their words as a command. Each has the options that take a value.
_WRAPPERS = {
    "sudo": {"-u", "-g"},
    "env": {"-u", "-C"},
    "xargs": {"-n", "-I", "-P", "-d", "-L"},
    "timeout": {"-s", "-k"},
    "nice": {"-n"},
    "time": set(),
    "nohup": set(),
    "exec": set(),
    "command": set(),
    "npx": {"-p"},
    "uv run": {"--with", "--python", "--extra", "--group", "--project"},
    "poetry run": set(),
    "python -m": set(),
}
_BEFORE_SUBCOMMAND = {"-C", "-c", "-n", "--namespace", "--context", "--git-dir", "--work-tree"}
_READERS = frozenset(
    """
    [ awk base64 basename cat cd cmp column comm curl cut date df diff dirname du echo egrep false fd fgrep
    file find grep head hexdump id jq less ls lsof md5sum more nl nproc od paste popd printenv printf ps pushd
    pwd readlink realpath rev rg sed seq sha1sum sha256sum sleep sort stat strings tac tail test tr tree true
    type uname uniq uptime wc whereis which whoami
    """.split()  # noqa: SIM905
)
# With one of these among its arguments, a reader writes after all, or runs something else.
_UNLESS = {
    "awk": r".*(?:system|getline|printf?\b[^;}]*[>|]).*|-[fi].*",
    "base64": r"-o.*|--output.*",
    "curl": r"-[a-zA-Z]*[dFTXoOKcD].*|--(?:data|form|json|upload|request|output|remote|config|cookie|dump).*",
    "date": r"-s.*|--set.*|\d+",
    "fd": r"-[a-zA-Z]*[xX]|--exec.*",
    "find": r"-(?:delete|fprint.*|fls)",
    "git": r"--output.*|-O.*|--open-files.*",
    "mysql": r"-[a-zA-Z]*e.+|--(?:execute=|init-command|tee).*",
    "psql": r"-[a-zA-Z]*(?:c.+|[foL].*)|--(?:command=|file|output|log-file).*",
    "rg": r"--pre\b.*",
    "sed": r"-[a-zA-Z]*[if].*|--(?:in-place|file).*|(?:.*[\d$/;{}|,][gpI]*\s*)?[wWe](?:\s.*)?",
    "sort": r"-[a-zA-Z]*o.*|--(?:output|compress).*",
    "sqlite3": r"--?init",
    "tree": r"-o",
}
_READING_USES = re.compile(
    r"""git\ (?: (?: status|log|diff|show|blame|grep|ls-files|ls-tree|ls-remote|rev-parse|rev-list|describe
                   | shortlog|cat-file|merge-base|check-ignore|show-ref|(?:stash|worktree)\ (?:list|show)
                   | config\ (?:--get|--list|-l)|remote\ (?:show|get-url)
                   | (?:branch|tag)\ (?:--list|-l) ) (?:\ .*)?
              | (?:branch|tag|remote|reflog) (?:\ (?:-[arv]+|--all|--show-current))* )
      | (?: (?:pip3?|npm|pnpm|yarn|uv\ pip|brew|cargo)\ (?:list|ls|show|freeze|view|info|outdated|tree)
          | docker\ (?:ps|images|logs|inspect) | kubectl\ (?:get|describe|logs|top) | systemctl\ status
          | gh\ \w+\ (?:list|view|status|diff|checks) | go\ (?:list|version|doc) | command\ -v ) (?:\ .*)?
      | (?:python[\d.]*|node|npm|git|pip3?|cargo|java|ruby|uv|pytest|docker)\ --(?:version|help) | env""",
    re.X | re.S,
)
_GIVES_SQL = re.compile(r"-[a-zA-Z]{0,3}[ce]|--?cmd|--command|--execute")
_NOWHERE = {"/dev/null", "/dev/stdout", "/dev/stderr"}


class Line(NamedTuple):
    """A command line, taken apart."""

    commands: tuple[Words, ...]  # each simple command, also inside `$(...)`, `bash -c`, `xargs` or `sudo`
    written: Words  # the files that its output is sent to
    understood: bool


def command_in(tool: str, args: Any) -> str | None:
    """The command line of a call, if the tool is a shell."""
    if not _SHELL_TOOL.fullmatch(tool):
        return None
    if isinstance(args, dict) and isinstance(args.get("action"), dict):  # OpenAI's shell tools
        args = args["action"]
    if not isinstance(args, dict):
        return args if isinstance(args, str) else None
    key = next((key for key in LINE_KEYS if args.get(key)), "")
    given = args.get(key)
    if isinstance(given, list) and all(isinstance(each, str | int) for each in given):
        return "\n".join(map(str, given)) if key == "commands" else shlex.join(map(str, given))
    if isinstance(given, str) and isinstance(args.get("args"), list):
        return f"{given} {shlex.join(map(str, args['args']))}"
    return given if isinstance(given, str) else None


def is_shell(tool: str) -> bool:
    return _SHELL_TOOL.fullmatch(tool) is not None


@lru_cache(maxsize=1024)
def parsed(line: str) -> Line:
    commands: list[Words] = []
    written: list[str] = []
    root = _tree(line)
    understood = not root.has_error
    for node in _nodes(root):
        if node.type == "file_redirect":
            operator = next(child.type for child in node.children if not child.is_named)
            targets = [_word(child) for child in node.children_by_field_name("destination")]
            if ">" in operator and targets and targets[0] not in _NOWHERE:
                written += [] if operator == ">&" and targets[0].isdigit() else targets[:1]
        elif node.type == "command":
            for each in _run_by(_words(node), _here_document(node)):
                commands += each.commands
                written += each.written
                understood = understood and each.understood
    return Line(tuple(commands), tuple(written), understood)


def only_reads(line: str) -> bool:
    """Whether it surely changes nothing. A program that we don't know may."""
    commands, written, understood = parsed(line)
    return understood and not written and all(map(reads, commands))


def reads(command: Words) -> bool:
    program, *arguments = command
    if (unless := _UNLESS.get(program)) and any(re.fullmatch(unless, word, re.S) for word in arguments):
        return False
    operands = [word for word in arguments if not word.startswith("-")]
    if program in ("sqlite3", "psql", "mysql"):
        # The first names the database, unless that is left to a default.
        given = [value for flag, value in pairwise(arguments) if _GIVES_SQL.fullmatch(flag)]
        return len(operands) > 1 and all(map(sql.only_reads, [*given, *operands[1:]]))
    if program == "uniq":  # its second file is written
        return len(operands) < 2
    return program in _READERS or _READING_USES.fullmatch(" ".join(command)) is not None


def normal_command(line: str | list[Any]) -> str:
    """The line without its layout, comments and needless quotes."""
    text = line if isinstance(line, str) else shlex.join(map(str, line))
    if (root := _tree(text)).has_error:
        return text.strip()
    parts = list(_spelt(root))
    if len(parts) == 3 and parts[0].rpartition("/")[2] in _SHELLS and re.fullmatch(r"-l?c", parts[1]):
        return normal_command(_word(root.children[0].children[2]))
    return " ".join(parts)


def _run_by(words: Words, given: str) -> Iterator[Line]:
    """What a simple command comes to, once any wrapper is taken off."""
    program, rest = re.sub(r"^(?:/usr(?:/local)?)?/s?bin/", "", words[0]), words[1:]
    wrapper = f"{re.sub(r'^python[0-9.]*$', 'python', program)} {rest[0]}" if rest else ""
    wrapper = wrapper if wrapper in _WRAPPERS else program
    flag = next((at for at, word in enumerate(rest[:-1]) if re.fullmatch(r"-[a-z]*c", word)), None)
    if program in _SHELLS and (flag is not None or given):
        yield parsed(given if flag is None else rest[flag + 1])
    elif program == "eval":
        yield parsed(" ".join(rest))
    elif wrapper in _WRAPPERS and rest[:1] != ("-v",) and (inner := _wrapped(wrapper, rest)):
        if program == "sudo":  # so that it can be forbidden, and is never a lookup
            yield Line((("sudo",),), (), True)
        yield from _run_by(inner, given)
    elif program == "find" and (runs := [at for at, w in enumerate(rest[:-1]) if re.match("-exec|-ok", w)]):
        yield Line(((program, *rest),), (), True)
        for at in runs:
            yield from _run_by(rest[at + 1 :], "")
    else:
        if program in ("git", "kubectl", "docker"):
            rest = _after_options(rest, _BEFORE_SUBCOMMAND) or rest
        yield Line(((program, *rest),), (), "-c" not in words[: len(words) - len(rest)])


def _wrapped(wrapper: str, rest: Words) -> Words:
    inner = _after_options(rest[wrapper.count(" ") :], _WRAPPERS[wrapper])
    return inner[1:] if wrapper == "timeout" else inner


def _after_options(words: Words, with_value: set[str]) -> Words:
    while words and re.match(r"-|\w+=", words[0]):
        words = words[2 if words[0] in with_value else 1 :]
    return words


def _words(command: "Node") -> Words:
    parts = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
    if command.parent and command.parent.type == "redirected_statement":  # as in `git >log push`
        for redirect in command.parent.children_by_field_name("redirect"):
            parts += redirect.children_by_field_name("destination")[1:]
    return tuple(map(_word, parts)) or ("",)


def _here_document(command: "Node") -> str:
    redirects = command.parent.children_by_field_name("redirect") if command.parent else []
    return "".join(_text(part) for each in redirects for part in each.children if part.type == "heredoc_body")


def _word(node: "Node") -> str:
    try:
        (word,) = shlex.split(_text(node))
    except ValueError:
        return _text(node)
    return word


def _spelt(root: "Node") -> Iterator[str]:
    whole = ("word", "string", "raw_string", "concatenation", "heredoc_body")
    for node in _nodes(root, whole):
        if node.parent == root and node.is_named and node.prev_named_sibling and node.type != "comment":
            yield ";"
        if node.type == "comment" or (node.child_count and node.type not in whole):
            continue
        if node.type == "heredoc_body" or not node.is_named or re.search(r"[$`*?~{\[]", _text(node)):
            yield from [] if node.type == ";" and node.parent == root else [_text(node)]
        else:
            yield shlex.quote(_word(node))


def _nodes(root: "Node", leaves: Words = ()) -> Iterator["Node"]:
    waiting = [root]
    while waiting:
        yield (node := waiting.pop())
        waiting += [] if node.type in leaves else reversed(node.children)


def _text(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")


def _tree(line: str) -> "Node":
    from tree_sitter import Parser

    return Parser(_bash()).parse(line.encode(errors="replace")).root_node


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())
