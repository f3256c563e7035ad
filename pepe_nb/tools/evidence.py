"""What a tool's name, description and results, and a call's own arguments, show of its kind."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from pepe_nb.jsonio import try_json
from pepe_nb.tools import commands, refusals, sql

LOOKUP, ACTION = "lookup", "action"
HTTP_METHODS = ("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE")


def words_of(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SERVER = re.compile(r".*(?:__|[/:])")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")
# These mean looking wherever they stand, as in `github_list_issues` and `web_search`.
_LOOKS = words_of("get list search find lookup fetch read retrieve describe")
# These do only at the start: `health_check` looks, but `background_check` orders one.
_LOOKS_FIRST = _LOOKS | words_of(
    """think calculate calculator calc compute count estimate compare check query look view show inspect
    preview grep glob ls is has can browse"""
)
# A name with no verb that starts or ends so is the name of what it returns.
_MEASURES = words_of("count counts total totals average stats statistics exists info details history status")
# These are things too, and many APIs put the verb last: `query_cancel`, `compute.instances.stop`.
_ALSO_THINGS = words_of("compute count estimate check query view preview list search read lookup")
_VERBS_LAST = words_of(
    """accept activate apply approve assign cancel close deactivate deploy deposit disable drop enable execute
    flush freeze increment kill promote publish reboot reject rename reset resize restart restore revoke
    rotate save send set start stop submit suspend terminate toggle trigger truncate unlock unsubscribe
    update void withdraw"""
)
CHANGES = _VERBS_LAST | words_of(
    """acknowledge add adjust advance allocate append archive ban block book build bump buy change charge
    claim clean cleanup clear commit confirm consume copy create credit debit decrease decrement deduct delete
    dequeue destroy dispatch edit empty erase escalate exchange exec export forward grant import increase
    insert install invite issue join leave lock log make mark merge modify move notify overwrite patch pay
    place pop post print provision purchase purge push put rebuild record redeem refresh refund register
    reindex remove renew reorder replace reply reschedule reserve resolve run schedule sell settle share ship
    sort store subscribe sync transfer upload upsert wipe wire write"""
)
_COUNTED = words_of("book commit install invite issue log post purchase record refund reply share transfer")
_ONLY_VERBS = words_of("add append insert clear purge push pop rebuild reindex subscribe")
# Even after a verb of looking, these are not the name of what is looked at: `find_replace`.
_NEVER_A_THING = words_of("create delete remove replace modify upsert destroy erase wipe")
_JOINS = {"and", "or", "then"}
# These say that something is done, and not whether it changes anything: "Run a search".
_CARRIES_OUT = words_of("run exec execute make send sort build print")
# Some are mostly things in a name, as in `email_search`.
_DESCRIBED_CHANGES = (CHANGES - _CARRIES_OUT) | words_of("email invalidate mail")
# A description that opens with any other word before "the" or "a" may be of a verb that changes something.
_GIVES = words_of(
    """return give provide run perform execute open tell report obtain load pull display locate track
    determine identify summarise summarize say see verify validate convert evaluate use ask where when how
    what which who why whether is if for of about given from all"""
)
_VERBS = _DESCRIBED_CHANGES | CHANGES | _LOOKS_FIRST
_DATABASES = words_of("sql db database query sqlite postgres postgresql mysql bigquery snowflake duckdb")
_SQL_KEYS = ("sql", "statement", "stmt", "sql_query", "query", "q", "command", "text", "input")

_LEAD_IN = re.compile(
    r"(?:(?:use|call) (?:this|the|it)\b.{0,12}? to "
    r"|(?:this|the|a) (?:tool|function) (?:to |that )?|it |will )*"
)
_CLAUSE = re.compile(r"[.;:!,]\s+|\s+(?=and |or |then |but )")
_AND_THEN = re.compile(
    r"(?:(?:and|or|then|but|also|if so|it|this|will|permanently) )*(\w+) "
    r"(?:it|them|the|an?|one|its|their|that|all)\b"
)
_HARMS = re.compile(
    r"can(?:not|'t) be undone|irreversibl|(?<!non-)(?<!not )destructive|(?<!no )(?<!without )side.effect"
)
_HARMLESS = re.compile(
    r"(?:^|[.(,] ?|\bis |\ba )read.only\b|no side.effects|changes nothing"
    r"|(?:not|n't|never) (?:[\w ]{0,30} or )?"
    r"(?:change|modify|alter)s? (?:anything|any (?:data|state)|the database)"
)
_HAPPENS = re.compile(
    rf"\b(?:will be|is then|are then|gets?) (?:{refusals.DONE})\b|\b(?:is|are) marked as read"
)
# One clause and no more, so that nothing else can be said to happen.
_ONLY_LOOKS = re.compile(r"(?:looks? up|search(?:es)?|retrieves?) (?:(?!\b(?:and|or|then|to)\b)[\w' -])+\.?")
_USES_UP = words_of("next new token otp lock")
_AS_A_NOUN = words_of("of for status details history policy hours info information lookup search")


class Kind(NamedTuple):
    kind: str  # lookup or action
    why: str
    basis: str  # stated (marked or declared), plain (nothing speaks against it) or guess

    @property
    def stated(self) -> bool:
        return self.basis == "stated"

    @property
    def sure(self) -> bool:
        """Whether it is a lookup that may really run, unasked."""
        return self.kind == LOOKUP and self.basis != "guess"


def of_call(name: str, args: Any, description: str, parameters: Any) -> Kind | None:
    """The kind that a call's own command line, HTTP method or SQL gives it."""
    if (line := commands.command_in(name, args)) is not None and not sql.is_sql(line):
        if commands.only_reads(line):
            return Kind(LOOKUP, "its command only reads", "plain")
        return Kind(ACTION, "its command may change something", "guess")
    if not isinstance(args, dict):
        return None
    words = name_words(name)
    only_passes_on = CHANGES.isdisjoint(set(words) - _CARRIES_OUT)  # unlike `save_query` or `add_route`
    if method := _http_method(args, parameters):
        if method not in ("GET", "HEAD", "OPTIONS"):
            return Kind(ACTION, f"its method is {method}", "plain")
        return Kind(LOOKUP, f"its method is {method}", "plain") if only_passes_on else None
    if (
        set(words) - {"file"} in ({"open"}, {"cat"})
        and args.keys() & {"path", "file_path"}
        and "mode" not in args
    ):
        return Kind(LOOKUP, "it opens a file", "guess")
    operation = next((args[key] for key in ("command", "action", "operation") if key in args), None)
    if isinstance(operation, str) and operation.isidentifier() and (only_passes_on or "replace" in words):
        if _verb_of_looking(name_words(operation)):
            return Kind(LOOKUP, f"its operation is {operation}", "guess")
        if CHANGES.intersection(name_words(operation)[:1]) and _LOOKS.isdisjoint(words):
            return Kind(ACTION, f"its operation is {operation}", "guess")
    return _of_statement(words, args, description) if only_passes_on else None


def _http_method(args: dict[str, Any], parameters: Any) -> str | None:
    known = parameters.get("properties") if isinstance(parameters, dict) else None
    for key in ("method", "http_method", "verb"):
        part = known.get(key) if isinstance(known, dict) else None
        method = str(args.get(key) or (part.get("default") if isinstance(part, dict) else "")).upper()
        if method in HTTP_METHODS:
            return method
    return None


def _of_statement(words: list[str], args: dict[str, Any], description: str) -> Kind | None:
    texts = {key: value for key, value in args.items() if isinstance(value, str)}
    key = next((key for key in _SQL_KEYS if key in texts), next(iter(texts), ""))
    if not key or {"search", "checker", "validate", "think"}.intersection(words):
        return None
    text = texts[key]
    says_sql = "sql" in words or "sql" in key or key in ("statement", "stmt") or "SQL" in description
    runs_sql = says_sql or _DATABASES.intersection(words) or set(words) <= _CARRIES_OUT
    if runs_sql and (sql.is_sql(text) or key in _SQL_KEYS[:5]) and sql.only_reads(text):
        return Kind(LOOKUP, "its SQL only reads", "plain")
    if sql.is_sql(text) and (runs_sql or key == "query") and not sql.only_reads(text):
        writes = not text.lstrip().lower().startswith("select")
        return Kind(ACTION, "its SQL may change something", "plain" if writes else "guess")
    # Other languages say so too: Cypher, GraphQL, MongoDB's shell.
    writes_otherwise = r"\b(?:DELETE|CREATE|MERGE|SET|DROP|INSERT|UPDATE|CALL)\b"
    writes_otherwise += r"|^\s*mutation\b|\.(?:delete|update|insert|drop)"
    if runs_sql and key in _SQL_KEYS[:5] and (says_sql or re.search(writes_otherwise, text)):
        return Kind(ACTION, "its statement may change something", "guess")
    return None


@lru_cache(maxsize=4096)
def of_tool(name: str, description: str) -> Kind:
    """What a tool says of itself wins over its name."""
    named, words = _named(name), name_words(name)
    summary = re.split(r"\n\s*(?:Args|Parameters|Returns|Examples?)\b", description)[0]
    text = _LEAD_IN.sub("", " ".join(summary.lower().replace("’", "'").split()), count=1)
    lead, after, *_ = [*re.findall(r"[\w-]+", _CLAUSE.split(text)[0]), "", ""]
    as_a_noun = _stem(lead) == lead and named.kind == LOOKUP and (after in _AS_A_NOUN or after in words)
    change = _change_in(text, "" if as_a_noun else _stem(lead))
    if harm := _HARMS.search(text):
        return Kind(ACTION, f'its description says "{harm[0]}"', "plain")
    if _HARMLESS.search(text) and _stem(lead) not in _NEVER_A_THING and not (change and named.kind == ACTION):
        return Kind(
            LOOKUP, "its description says that it changes nothing", "plain" if named.sure else "guess"
        )
    if change:
        return Kind(ACTION, f'guessed from "{change}" in its description', "plain")
    if _ONLY_LOOKS.fullmatch(text) and (CHANGES | _USES_UP).isdisjoint(words):
        return named if named.sure else Kind(LOOKUP, f'guessed from "{lead}" in its description', "plain")
    looks = _verb_of_looking([_stem(lead), after]) is not None
    if named.kind == LOOKUP:
        other_verb = after in ("a", "an", "the") and not looks and _GIVES.isdisjoint({lead, lead[:-1]})
        return named._replace(basis="guess") if other_verb or _HAPPENS.search(text) else named
    verbs = CHANGES.intersection(words)
    # "Get a seat" on `book_flight`, or "Checks it before cancelling" on `cancel_order`, is no denial.
    does_it = any(re.search(rf"(?<!would be )\b{verb.rstrip('e')}(?:l?ing|l?ed)\b", text) for verb in verbs)
    if looks and not (does_it or (verbs and after in ("a", "an"))):
        return Kind(LOOKUP, f'guessed from "{lead}" in its description', "guess")
    if lead == "returns" and not verbs and "return" not in words:
        return Kind(LOOKUP, 'guessed from "returns" in its description', "guess")
    return named


def _change_in(description: str, lead: str) -> str | None:
    """A verb of change that opens the description, or one of its clauses that denies nothing."""
    if re.match(r"(?:sends?|makes?) (?!an? (?:\w+ )?(?:request|query|search|call)\b)", description):
        return lead or None
    affirmed = re.sub(r"(?:\bnot|n't|\bnever|\bwithout)\b[^.;]*", "", description)
    verbs = [
        lead,
        *(_stem(found[1]) for clause in _CLAUSE.split(affirmed)[1:] if (found := _AND_THEN.match(clause))),
    ]
    return next((verb for verb in verbs if verb in _DESCRIBED_CHANGES), None)


def in_view_of(kind: Kind, name: str, results: list[str]) -> Kind:
    """The kind, once the tool's results have had their say."""
    if not results:
        return kind
    tells_a_state = {"status", "state", "log", "logs", "history"}.intersection(name_words(name))
    if (
        kind.kind == LOOKUP
        and not tells_a_state
        and (receipts := [text for text in results if refusals.confirms(text)])
    ):
        # "Refund issued." may be the state of a refund, so it only stops the tool from running.
        if any(
            re.search(r"successfully|rows? (?:affected|changed|deleted|updated)", each) for each in receipts
        ):
            return Kind(ACTION, f"guessed from its result {receipts[0]!r:.60}", "guess")
        return kind._replace(basis="guess")
    unknown = kind == _named(name) and CHANGES.isdisjoint(name_words(name)) and not commands.is_shell(name)
    if kind.kind == ACTION and unknown and len(set(results)) > 2 and all(map(_is_listing, results)):
        return Kind(LOOKUP, "guessed from what its stored calls returned", "guess")
    return kind


def _is_listing(result: str) -> bool:
    """Whether it is records or a series of figures, with no sign that they were just made."""
    value = try_json(result)
    if isinstance(value, dict):
        figures = all(isinstance(item, int | float) for item in value.values())
        return figures and all(key[:1].isdigit() for key in value)
    receipt = rf'"(?:status|result|success|ok)": ?(?:true|"(?:ok|success|{refusals.DONE})")'
    return isinstance(value, list) and not re.search(receipt, result)


def _stem(word: str) -> str:
    forms = [word, word[:-1], word[:-2], f"{word[:-3]}y"] if word.endswith("s") else [word]
    forms += [word[:-3], f"{word[:-3]}e"] if word.endswith("ing") else []
    return next((form for form in forms if form in _VERBS), word)


def name_words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(_SERVER.sub("", name))]


@lru_cache(maxsize=4096)
def _named(name: str) -> Kind:
    own, words = _SERVER.sub("", name), name_words(name)
    # The verb is last in `orders.list` and first in `get.order`. In a longer path, the first is a service.
    for part in dict.fromkeys([own.rpartition(".")[2], own if own.count(".") < 2 else ""]):
        if verb := _verb_of_looking(name_words(part)):
            uses_up = _USES_UP.intersection(words)
            return Kind(LOOKUP, f'guessed from "{verb}" in its name', "guess" if uses_up else "plain")
    if words and (measure := next((word for word in (words[-1], words[0]) if word in _MEASURES), None)):
        things = _COUNTED if measure != "total" else frozenset()  # `refund_total` may pay it
        if CHANGES.isdisjoint(set(words) - things) and _JOINS.isdisjoint(words):
            return Kind(LOOKUP, f'guessed from "{measure}" in its name', "guess")
    if verb := next((word for word in words if word in CHANGES), None):
        return Kind(ACTION, f'guessed from "{verb}" in its name', "guess")
    return Kind(ACTION, "guessed: nothing shows that it only looks", "guess")


def _verb_of_looking(words: list[str]) -> str | None:
    if not words or _NEVER_A_THING.intersection(words):
        return None
    verb = next((word for word in words if word in _LOOKS_FIRST), None)
    if verb in _ALSO_THINGS and words[-1] in _VERBS_LAST:
        return None
    if words[0] == "check" and words[1:2] in (["in"], ["out"], ["off"]):
        return None
    for join, after in pairwise(words):
        if join in _JOINS and after not in _LOOKS_FIRST:
            return None
    if words[0] in _LOOKS_FIRST:
        # `list_add_item` and `search.reindex` act on a list and on a search.
        return None if words[0] != "get" and _ONLY_VERBS.intersection(words[1:2]) else words[0]
    for place, word in enumerate(words):
        if word in CHANGES:
            return None
        if word in _LOOKS:
            last = place == len(words) - 1
            # `list` and `read` are nouns and states too: `mailing_list_join`, `flag_as_read`.
            if word in ("list", "read") and (place > 1 if last else words[-1] in CHANGES):
                return None
            return word
    return None
