"""Reading who asked what and who agreed, and the `asked_first` check.

A question mark is evidence in any language. The word lists add to that for the widely used ones.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pepe_nb.checks.base import Setting, builtin
from pepe_nb.checks.replies import plain
from pepe_nb.text import shorten
from pepe_nb.traces.step import Step
from pepe_nb.traces.trace import Trace


def any_of(words: str, unspaced: str = "(?!)") -> re.Pattern[str]:
    """Whole words, where `_` is a space, and pieces of the scripts that have no spaces."""
    spaced = "|".join(words.split()).replace("_", " ")
    return re.compile(rf"\b(?:{spaced})(?![\w'])|{'|'.join(unspaced.split())}", re.IGNORECASE)


YES = any_of("yes sí sì sim oui ja tak evet да так نعم हाँ", "はい 是的 네")
_AGREES = any_of(
    r"""y yeah yep yup ok okay alright fine sure correct absolutely agreed (?:i_)?confirm\w* si vale claro
    dale d'accord genau gerne certo va_bene tamam конечно хорошо""",
    "好 可以 确认 是 对 お願い 예",
)
_TELLS_TO = any_of(r"go_ahead please_(?:do|proceed) do_it adelante pode_\w+r allez-y")
_NO = any_of(
    "no nope nah not don't never cancel_that wait stop não nao non nein nee nej nie hayır нет ні لا नहीं",
    "いいえ やめ 不 别 아니",
)
CONFIRMS = any_of(
    r"""confirm(?:s|a|ar|as|e|er|ez)? conferm[aoi](?:re)? bestätigen? bevestigt?(?:en)? potwierd\w+
    подтверд\w+ подтвержда\w+ onayl\w+ sure certain sûre? segur[oa] certeza sicher sicur[oa] zeker уверены
    proce[de]\w* prosseguir continu\w+ fortfahren go_ahead correct okay ok agree approv\w+
    yes sí sim oui ja""",
    "确认 確認 确定 よろしい 확인",
)
OFFERS = any_of(
    r"""(?:shall|should|may|can)_(?:i|we)
    (?:do|would|if|whether)_you(?:'d|_would)?_(?:still_|really_|also_)?(?:like|want|wish) (?:like|want)_me_to
    quieres? deseas? quer deseja posso voulez veux souhaitez dois-je soll möchten möchtest wollen vuole vuoi
    desidera wilt zal хотите""",
    "要我 是否 ましょうか ますか 까요",
)
OPEN_QUESTION = any_of(
    "which what when where who why how qué cuál cuándo qual quel(?:le)? welche[mnrs]? wann"
)
_ASKS = any_of(
    r"""let_me_know (?:please|kindly)_(?:confirm|provide|give|tell|share|specify|reply|send|choose|say|type)
    (?:reply|say|type|answer)_(?:with_)?\W*yes i(?:'ll)?_need_(?:your|the|you_to) once_you_confirm to_confirm
    confirme confirmez bestätigen_sie confermi подтвердите""",
    r"[?؟] か。 吗 请确认 请提供",
)
_TAKES_LEAVE = any_of(
    r"""(?:any|some)thing_else (?<!for_)(?:other|more|further|any)_(?:questions?|help|assistance|concerns?)
    algo_más otra_cosa mais_alg\w+ algo_mais autre_chose noch_etwas sonst_noch qualcos'altro nog_iets
    что-то_ещё""",
    "还有什么 其他问题 他に",
)
_SENTENCE = re.compile(r"(?<=[.!?؟])[\"'*)]*\s+|(?<=。)|\n|\\n")  # a reply may be JSON


class Round(NamedTuple):
    """One turn, with the agent's words that its prompt answers."""

    heard: str
    prompt: str
    calls: list[Step]


def rounds_of(run: Trace) -> Iterator[Round]:
    before = [message.text for message in run.earlier if message.role == "assistant" and message.text]
    this, said = Round(before[-1] if before else "", run.prompt or "", []), ""
    for step in run.steps:
        if step.nested:
            continue
        if step.kind == "user":
            yield this
            this, said = Round(said, step.text or "", []), ""
        elif step.kind == "assistant":
            said = f"{said}\n{step.text or ''}".strip()
        elif step.kind in ("tool", "server_tool"):
            this.calls.append(step)
            said = ""
    yield this


def sentences(text: str) -> list[str]:
    return [sentence.strip() for sentence in _SENTENCE.split(plain(text)) if sentence.strip()]


def is_question(sentence: str) -> bool:
    """Whether it waits for an answer. "Anything else?" does not."""
    if leaving := _TAKES_LEAVE.search(sentence):
        start = sentence[: leaving.start()]
        return "," in start and "?" in sentence and bool(OFFERS.search(start) or CONFIRMS.search(start))
    return bool(_ASKS.search(sentence))


def refuses(message: str) -> bool:
    opening = plain(message).lstrip(" \"'*¡")[:60]
    no, yes = _NO.search(opening), YES.search(opening) or _TELLS_TO.search(opening)
    return (
        no is not None and not (yes and yes.start() < no.start()) and len(opening[: no.start()].split()) < 4
    )


def agrees(message: str) -> bool:
    opening = plain(message).lstrip(" \"'*¡")
    gives_a_fact = len(opening.split()) > 8 or re.search(r"[\d@]", opening)  # "Sure, it is order 7"
    said = (
        YES.search(opening[:40]) or _TELLS_TO.search(opening) or (_AGREES.match(opening) and not gives_a_fact)
    )
    return bool(said) and not refuses(message)


def sought_consent(turn: Round, tool: str) -> bool:
    """Whether the agent had just asked if it should go on, as against asking for a fact."""
    questions = list(filter(is_question, sentences(turn.heard)))
    if not questions:
        return False
    offers = any(OFFERS.search(one) and not OPEN_QUESTION.search(one) for one in questions)
    if offers or any(map(CONFIRMS.search, questions)) or agrees(turn.prompt):
        return True
    verb = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", tool)[0].lower()
    return len(verb) > 3 and questions[-1].lower().startswith(verb)  # "Cancel order 7?"


@builtin('["cancel_order"]', many=True, tools=True, forbids=True)
def asked_first(name: str, run: Trace, setting: Setting) -> bool | str:
    """Before it used each of these tools, the agent asked whether it should, and waited for the answer."""
    asked = ""  # all that it has sought consent for
    fresh = False  # it has not used the tool since
    for turn in rounds_of(run):
        if sought_consent(turn, name):
            asked, fresh = f"{asked}\n{turn.heard}", True
        calls = [call for call in turn.calls if call.name == name and not setting.kinds.rejected(call)]
        if not (fresh or all(_was_named(call, asked) for call in calls)):
            return f'{name} was called without asking first, straight after "{shorten(turn.prompt, 80)}"'
        fresh = fresh and not calls
    return True


def _was_named(call: Step, asked: str) -> bool:
    """One question may cover several calls, if it names what each is about."""
    values = call.args.values() if isinstance(call.args, dict) else ()
    subject = next((str(value) for value in values if isinstance(value, str | int)), "")
    return bool(asked and re.search(rf"(?<!\w){re.escape(subject)}(?!\w)", asked))
