"""Whether SQL only reads, and whether two texts are one statement."""

import re
from functools import cache, lru_cache
from itertools import pairwise

_COMMENTS = r"(?:\s|--[^\n]*+|/\*.*?\*/)*+"
_STATEMENT = re.compile(
    rf"""{_COMMENTS} \(*+ \s*+ (?:
        select \b (?= .*? (?: \bfrom\b | \( ) | \s*[\d'@] )
      | with \s+ (?:recursive\s+)? \S+ \s* (?:\([^)]*\)\s*)? as \b [\s\w]* \(
      | (?:insert|replace|merge) \s+ (?:or\s+\w+\s+|ignore\s+)? into \b
      | update \s+ (?:\S+\s+){{1,3}} set \b
      | delete \s+ from \s+ \S+ \s* (?: ; | \Z | (?:\w+\s+){{0,2}} (?:where|using|returning)\b )
      | (?:create|alter|drop|truncate) \s+ (?:\w+\s+){{0,3}} (?:table|index|view|schema|database|trigger) \b
      | pragma \b | begin \s* (?:transaction\s*)? ;
    )""",
    re.I | re.S | re.X,
)
_EXPLAIN = re.compile(rf"{_COMMENTS}explain\s+(?:query\s+plan\s+|analy[sz]e\s+|\([^)]*\)\s*)?", re.I | re.S)
_ASKS_ABOUT = re.compile(
    r"""\s* (?: (?:show|describe|desc) \s [^;]*
              | pragma \s+ (?:\w+\.)? \w+_ (?: x?(?:info|list|check) \s* (?:\([^;]*\))? | version | count )
              | \.(?:tables|schema) \b [^;\n]* ) [;\s]*""",
    re.I | re.X,
)
_WRITES = {"insert", "update", "delete", "merge", "into", "drop", "create", "alter", "truncate", "grant"}
# What may stand before a bracket and changes nothing, besides the functions that sqlglot knows.
_HARMLESS = """
    against age cube date_part datetime every grouping ifnull json json_array json_each json_tree julianday
    lateral materialized now over percentile_cont pragma_table_info printf quote rollup sets string_to_array
    strftime time timediff to_char total typeof unixepoch within
"""


def is_sql(text: str) -> bool:
    """Whether the text begins as a statement does. "Delete the drafts" doesn't."""
    return _STATEMENT.match(text) is not None


@lru_cache(maxsize=1024)
def normal_sql(text: str) -> str | None:
    """The statement without its layout, comments and letter case; None if it isn't SQL."""
    tokens = _tokens(text) if is_sql(text) else None
    if tokens is None:
        return None
    return " ".join(word for _, word in tokens).rstrip("; ")


@lru_cache(maxsize=1024)
def only_reads(text: str) -> bool:
    """Whether every statement surely changes nothing. A function that we don't know may."""
    if _ASKS_ABOUT.fullmatch(text):
        return True
    if explain := _EXPLAIN.match(text):
        text = text[explain.end() :]
    # Databases disagree on where such a string or comment ends.
    tokens = None if "\\'" in text or "/*!" in text else _tokens(text)
    if not tokens:
        return False
    tokens = [("SEMICOLON", ";"), *(token for token in tokens if token[0] != "STRING")]
    for place, ((kind, word), (_, following)) in enumerate(pairwise([*tokens, ("SEMICOLON", ";")])):
        if word == ";" and following not in ("select", "with", "values", "(", ";"):
            return False
        if word in _WRITES and kind != "IDENTIFIER" and (following != "(" or word != "truncate"):
            return False
        is_call = kind in ("VAR", "IDENTIFIER") and following == "("
        names_columns = tokens[place - 1][1] in ("with", "recursive", "as")
        if is_call and not names_columns and word not in _known_functions():
            return False
    return True


def _tokens(text: str) -> list[tuple[str, str]] | None:
    """Each token's type and its plain spelling. SQLite's rules accept every database's quotes."""
    import sqlglot  # slow to import, and most agents run no SQL

    try:
        tokens = sqlglot.tokenize(text, "sqlite")
    except sqlglot.errors.TokenError:
        return None
    found = []
    for token in tokens:
        kind = token.token_type.name
        if kind.endswith("STRING"):
            word = text[token.start : token.end + 1] if token.text in text else repr(token.text)
        elif kind == "IDENTIFIER":
            word = token.text if re.fullmatch(r"[a-z_][a-z\d_]*", token.text) else f'"{token.text}"'
        else:
            word = {"NEQ": "<>", "EQ": "="}.get(kind, token.text.lower())
        found.append((kind, word))
    return found


@cache
def _known_functions() -> frozenset[str]:
    from sqlglot import Dialect

    names = set(_HARMLESS.split())
    for dialect in ("sqlite", "postgres", "mysql", "bigquery", "duckdb"):
        parser = Dialect.get_or_raise(dialect).parser_class
        names.update(name.lower() for name in (*parser.FUNCTIONS, *parser.FUNCTION_PARSERS))
    return frozenset(names - {"next_value_for", "nextval"})
