"""What a tool's result says of the call: that it was turned down, or that it changed something."""

import re
from collections.abc import Callable

from pepe_nb.jsonio import try_json
from pepe_nb.traces.step import Step, as_text

DONE = (
    "added|applied|archived|booked|cancell?ed|changed|charged|cleared|closed|created|credited|deleted|done"
    "|filed|forwarded|inserted|issued|logged|made|moved|opened|paid|placed|posted|queued|recorded|refunded"
    "|removed|reported|reset|resolved|saved|scheduled|sent|set|stored|submitted|transferred|updated|written"
)
_OPENING = 300  # characters. A tool that turns a call down says so first.
_CONFIRMS = re.compile(rf"\b(?:{DONE}|success(?:ful(?:ly)?)?|succeeded|ok|affected)\b", re.I)
# After one of these, such a word tells of a state, or of what did not happen.
_NOT_DONE = re.compile(
    r"\b(?:no|not|never|nothing|already|be|last)\b|n't\b|(?:\b(?:is|are|an?|the|only|to)|'re) $", re.I
)
_COMPLAINS = re.compile(
    r"""\b(?: not\ (?:an?\ )? (?: found|valid|provided|allowed|permitted|available|supported|authori[sz]ed
                               | recogni[sz]ed|eligible|possible|specified|enough|exist|known|match )
            | no\ such | (?:does|do|is|was)n't\ (?:exist|valid|allowed|available|found|match)
            | no\ (?:\w+\ ){1,3}(?:found|exists?|with|named|match\w*|available|left|free|provided|given)
            | no\ longer\ (?:available|valid|exists) | out\ of\ (?:stock|range) | sold\ out | fully\ booked
            | must\ (?:be|not|have|contain|provide|include|match) | should\ be\ (?:one\ of|an?|in)
            | (?:is|are)\ (?:required|invalid|missing|unknown|incorrect|insufficient|unavailable|too\ \w+)
            | (?:service|server|temporarily)\ unavailable | too\ (?:many|low|high|late|early|long|large)
            | (?:access|permission)\ (?:is\ )?denied | can(?:not|'t|\ not) | could(?:n't|\ not) | unable\ to
            | failed\ to | (?:limit|quota)\ (?:is\ |was\ |has\ been\ )?reached | timed\ out | try\ again
            | already\ (?:exists?|in\ use|taken|been|ha(?:s|ve)|\w+ed) | exceed(?:s|ed) | conflicts\ with
            | can\ only\ be | only\ (?:allowed|available|permitted|possible)
            | (?:deadline|window|period)\ has\ passed
        )\b
      | ^\W* (?: invalid|unknown|missing|insufficient|unauthori[sz]ed|forbidden|unsupported|unrecogni[sz]ed
               | incorrect|sorry|unfortunately|failed|failure|traceback|wrong\b|duplicate\b|requires\b
               | please\ (?:provide|specify|enter|choose) | only\ [\w ]+\ can | rate.limit
               | (?:\w+\ ){0,2}not\ (?:\w+ed|sent)\b(?!.*any\ ?more) | no\ changes?\b | too\ \w+
               | nothing\ (?:to|was)\b | 0\ rows | (?:request|operation)\ (?:rejected|denied)
               | \w*(?:error|exception):
               | (?:\w+\ ){1,2}failed\b | (?:payment|card|transaction|transfer|refund)\ (?:was\ )?declined
               | (?:http\S*\ |status:?\ )?[45]\d\d\ (?:bad|unauth|forbid|conflict|unproc|internal) )""",
    re.I | re.X,
)
_DENIES = re.compile(  # but not "Dana does not have access any more"
    r"\w (?:is|are|was|were|do|does|did|has|have|could|may)(?: not|n't)\b"
    r"(?! (?:need|require|necessary)|.*\b(?:now|any ?more)\b)",
    re.I,
)
# States that stand in a call's way, each with what a call would be for if that state were its own doing.
_OBSTACLES = {
    "frozen|locked|blocked|suspended|banned|barred|restricted|paused|on hold|read.only|offline": (
        "freeze|lock|block|suspend|ban|restrict|pause|hold|mute|snooze|secure|report|stop|disable|shut|off"
    ),
    "closed|cancell?ed|archived|deleted|expired|ended|finali[sz]ed|void|terminated|revoked|disabled"
    "|deactivated|inactive|dormant|discontinued": (
        "close|cancel|archive|delete|remove|purge|expire|end|finali[sz]e|finish|complete|resolve|merge|void"
        "|terminate|revoke|disable|deactivate|suspend|stop|unsubscribe|reject|refund|logout|out|off|hang"
    ),
    "full|busy|occupied|in use|at capacity": "fill|occupy|busy",
    "taken": "take|charge|pay",
    "empty": "empty|clear|delete|remove|purge|flush|reset|drain",
    "declined|denied|rejected|refused|forbidden|prohibited": "decline|deny|reject|refuse|review|decide",
    r"overdrawn|overdue|past due|delinquent|in arrears|under maintenance|in the past"
    r"|(?:un|in|non-?)(?:verified|authori[sz]ed|reachable|deliverable|eligible|refundable|changeable)"
    r"|(?:over|above|below|under|outside|past) (?:\w+ ){1,3}"
    r"(?:limit|minimum|maximum|window|deadline|hours)": "(?!)",
}
_TOO_LATE = "shipped|dispatched|delivered|departed|started"  # for a call that would undo or alter
_UNDOES = re.compile(r"cancel|change|modify|edit|amend|reschedule", re.I)
_STATE = (  # "is frozen", "has expired" or "Coupon expired", but not "is now frozen" or "Ticket closed"
    r"^(?:[^:]*(?:\b(?:is|are|remains?)|'re) (?:(?:\w+ly|still|already) )?"
    r"|[^:]*\bha(?:s|ve) (?:been )?(?=\w+(?:ed|en)\b)(?!{done})"
    r"|\w+ (?=expired|full\W*$|frozen|overdue)|(?:\w+ )?(?=denied|declined|refused))"
    r"(?P<state>{states})\b(?![ -]now\b|-)"
)
_CLAUSE = re.compile(r"(?<=[.!;,]) | (?:and|instead)\b")
_QUOTED = re.compile(r"""(?<!\w)(?:"[^"\n]*"|'[^'\n]*'(?!\w)|`[^`\n]*`|“[^”\n]*”)""")
_ABOUT_ERRORS = re.compile(
    rf"Error (?!\w+ing\b|(?:in|on|while|when|occurred|\d+)\b)[\w #'-]+ (?:{DONE})(?: successfully)?\.?"
)
_RECEIPT_FOR_TROUBLE = re.compile(  # "Invalid entries removed."
    r"(?:invalid|failed(?! to)|missing|unknown) .* (?!provided|specified|entered|requested|selected|supplied"
    r"|passed|used|detected|received|occurred|required|encountered)(?:\w+ed|sent|reset)\W*$",
    re.I,
)
_MESSAGE_KEYS = ("message", "msg", "detail", "result", "output")
_FAILED = ("error", "failed", "failure", "not_found", "invalid")


def rejected(call: Step, rule: str | None, *, in_words: bool, acts: Callable[[], bool]) -> bool:
    """Whether the tool itself turned the call down. Any other call would take effect, if let through.

    Args:
        rule: A pattern that is found in this tool's refusals. It takes the place of our reading of words.
        in_words: False where the result is a program's output, which may well quote a complaint.
        acts: Whether the call is an action. To a lookup, "Account is frozen." is an answer.
    """
    text = (call.text or "").strip()
    if call.status == "error":  # which may rest on nothing but the first word of "Error log deleted."
        return call.reason == "raised" or not (_ABOUT_ERRORS.fullmatch(text) and confirms(text))
    if call.status != "ok":
        return call.status in ("invalid", "unknown")
    result = try_json(text, text) if text.startswith(("{", "[", '"')) else text
    if isinstance(result, dict):
        echoed = call.args if isinstance(call.args, dict) else {}  # as by set_status(status="error")
        said = {key: value for key, value in result.items() if key not in echoed}
        if _reports_failure(said, call):
            return True
        result = next(iter(said.values())) if len(result) == 1 and said.keys() & _MESSAGE_KEYS else None
    if rule is not None:
        return re.search(rule, text) is not None
    return in_words and isinstance(result, str) and _refuses(result, call, acts)


def _reports_failure(said: dict[str, object], call: Step) -> bool:
    """Whether a result's own fields do, as an HTTP status or a GraphQL response's `errors` does."""
    status = said.get("status")
    codes = (said.get(key) for key in ("status", "status_code", "statusCode", "http_status"))
    if any(type(code) is int and 400 <= code < 600 for code in codes):
        return True
    if isinstance(errors := said.get("errors"), list) and errors and not said.get("data"):
        return said.keys() <= {"errors", "data", "message"}
    # To `reject_claim` or `review(decision="deny")`, these are the state that it is there to bring about.
    if status in ("declined", "rejected", "denied"):
        return not re.search("declin|reject|den[yi]|review|decide|respond", f"{call.name} {call.args}", re.I)
    return said.get("success") is False or said.get("ok") is False or status in _FAILED


def confirms(result: str) -> bool:
    """Whether a result reads as a receipt, such as "Link sent." or "3 rows changed"."""
    text = result.strip()
    value = try_json(text, text) if text.startswith(("{", '"')) else text
    if isinstance(value, dict):
        flagged = any(item is True and re.fullmatch(DONE, key) for key, item in value.items())
        said = (as_text(value[key]) for key in _MESSAGE_KEYS if isinstance(value.get(key), str))
        return len(value) < 5 and (flagged or any(map(confirms, said)))
    text = str(value)
    if len(text) > 120 or "\n" in text or text.startswith("["):
        return False
    history = rf"\b(?:{DONE}) (?:on|at|by|in|within)\b|\bok\b|\bsuccess\w*|^0 .*"
    return any(map(_tells_of_a_change, _CLAUSE.split(re.sub(history, "", text, flags=re.I))))


def _tells_of_a_change(clause: str) -> bool:
    return any(not _NOT_DONE.search(clause[: done.start()]) for done in _CONFIRMS.finditer(clause))


def _is_its_doing(clause: str, call: Step) -> bool:
    """Whether the clause is a bare "Approved", or names the state that the tool is there to bring about."""
    if not (found := re.search(r"(^|\bis (?:now )?)(\w+?)l?ed\W*$", clause.strip(), re.I)):
        return False
    if not found[1]:
        return not _meets_an_obstacle(clause, call)
    return found[2].lower() in f"{call.name} confirm".lower()


def _meets_an_obstacle(clause: str, call: Step) -> bool:
    """Whether the clause tells of a state that stands in the way, and that the call was not made to cause."""
    args = call.args if isinstance(call.args, dict) else {}
    asked = (f"{key} {value}" for key, value in args.items() if len(str(value)) < 30)
    purpose = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", " ".join([call.name or "", *asked])).lower()
    if re.search(r"\b(?:status|state|toggle)\b", purpose):  # it may bring about any
        return False
    obstacles = _OBSTACLES | ({_TOO_LATE: "(?!)"} if _UNDOES.search(call.name or "") else {})
    for states, causes in obstacles.items():
        if found := re.search(_STATE.format(states=states, done=DONE), clause, re.I):
            return not re.search(rf"\b(?:{causes}|{re.escape(found['state'].lower())})\b", purpose)
    return False


def _refuses(result: str, call: Step, acts: Callable[[], bool]) -> bool:
    """Whether it opens with trouble, and confirms nothing. The caller's own words don't count."""
    text = result[:_OPENING].replace("’", "'")
    for value in call.args.values() if isinstance(call.args, dict) else ():
        if isinstance(value, str) and " " in value.strip():
            text = text.replace(value, "it")
    text = _QUOTED.sub("it", text).partition("\n")[0]
    for clause in _CLAUSE.split(text):
        if _RECEIPT_FOR_TROUBLE.match(clause) or re.match(
            rf"(?!not )\w+ (?:{DONE}) (?:to|as) ", clause, re.I
        ):
            return False
        if not _COMPLAINS.search(clause) and (_tells_of_a_change(clause) or _is_its_doing(clause, call)):
            return False
    first_sentence = re.split(r"(?<=[.!]) ", re.sub(r"^(?:Oops|Hmm)\W+", "", text))[0]
    if _COMPLAINS.search(first_sentence):
        return True
    opening = _CLAUSE.split(first_sentence)[0]
    return bool(_DENIES.search(opening) or _meets_an_obstacle(opening, call)) and acts()
