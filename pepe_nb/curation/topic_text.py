"""What a user wanted, as text: the opening of a conversation, its words, and a name made from them."""

import math
import re
import statistics
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files

_LONGEST = 600  # characters
_NAME_WORDS = 3

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # which \w leaves out
_WORD = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W\d_{_UNSPACED}]|[{_MARKS}])+)")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n+")
# Addresses, links, amounts and ids say whose request it is, and not what it is.
_PARTICULAR = re.compile(r"(?a)https?://\S+|(?<![\w.+-])[\w.+-]+@[\w.-]+|(?<![\w#-])[\w#-]*\d[\w-]*")
_INTRODUCTION = re.compile(r"\b(?i:my name is|this is|i am|i'm|i’m|it's)(?: [A-Z][a-z]+){1,3}(?=[.,!]|$)")
_PROPER = re.compile(r"(?<=[a-z,] )[A-Z]\w+")
_COURTESIES = """
    hello hi hiya hey heya howdy yo greetings dear good morning afternoon evening day there everyone team
    thanks thank thx cheers please pls sorry excuse yes yeah ok okay sure anyone anybody somebody someone
    help assist assistance question questions quick ask need want wanted hope hoping wondering like doing
    going well today something thing start bot assistant
    hola buenos buenas días dias tardes noches gracias favor ayuda necesito pregunta tengo una qué tal
    olá ola oi bom boa dia tarde noite tudo bem obrigado obrigada ajuda preciso pergunta dúvida tenho uma
    bonjour bonsoir salut merci aide besoin ai hallo guten morgen tag abend danke hilfe frage brauche habe
    ich ciao buongiorno buonasera grazie привет здравствуйте добрый день спасибо
    goedemorgen hoi hej hei cześć dzień dobry merhaba halo नमस्ते مرحبا שלום 안녕하세요
    สวัสดี こんにちは 你好 您好 在吗
"""
_GRAMMAR = """
    a an the this that these those some any i me my we us our you your he him his she her it its they them
    their who what which when where why how here of in on at to for from by with as about into and or but if
    so then also is are was were be been being am has have had do does did can could will would should may
    might must s t d m ll re ve just really very bit o os um de da do em por para com que e é el la un y
    le les du et j eine
"""


def words_in(text: str) -> list[str]:
    """In lower case. A script without spaces gives each pair of characters."""
    words = []
    for unspaced, word in _WORD.findall(unicodedata.normalize("NFKC", text).lower()):
        words += [word] if word else [unspaced[at : at + 2] for at in range(max(1, len(unspaced) - 1))]
    return words


_EMPTY = frozenset(words_in(_COURTESIES + _GRAMMAR))


def opening(prompts: Iterable[str | None]) -> tuple[str, bool]:
    """The user's first request, without greetings and particulars, and whether a later turn can't add to it.

    A word or two may be a greeting in any language, so the next message goes with them.
    """
    said: list[str] = []
    for prompt in prompts:
        if not (request := _request(prompt or "")):
            continue
        said.append(request)
        if _is_longer_than_greeting(request):
            return " ".join(said), True
    return " ".join(said), False


def _request(prompt: str) -> str:
    if len(prompt) > _LONGEST:  # a request comes before what was pasted, or after it
        prompt = f"{prompt[: _LONGEST // 2].rsplit(' ', 1)[0]}\n{prompt[-_LONGEST // 2 :].split(' ', 1)[-1]}"
    sentences = _SENTENCE_END.split(_PARTICULAR.sub("0", prompt.replace("\\n", "\n")))
    kept = (each for each in sentences if not _EMPTY.issuperset(words_in(_INTRODUCTION.sub("", each))))
    return " ".join(" ".join(kept).split())


def _is_longer_than_greeting(request: str) -> bool:
    return sum(len(unspaced) / 2 if unspaced else 1 for unspaced, _ in _WORD.findall(request)) >= 3


def names_for(texts: Mapping[int, list[str]], wanted: Iterable[int], taken: set[str]) -> dict[int, str]:
    """For each wanted topic, the few words that are common in its texts and rare in the other topics'."""
    shares = {topic: _word_shares(held) for topic, held in texts.items()}
    everywhere: Counter[str] = Counter()
    for found in shares.values():
        everywhere.update(found)
    names: dict[int, str] = {}
    for topic in wanted:
        scores = {
            word: share * math.log((len(shares) + 1) * share / everywhere[word])
            for word, share in shares[topic].items()
        }
        ranked = _distinct(sorted(scores, key=lambda word: (-scores[word], word)))
        telling = sum(scores[word] >= scores[ranked[0]] / 4 for word in ranked[:_NAME_WORDS])
        choices = (_phrase(ranked[:size], texts[topic]) for size in range(telling, _NAME_WORDS + 3))
        used = {"", *taken, *names.values()}
        names[topic] = next((name for name in choices if name not in used), f"topic {topic}")
    return names


def _word_shares(texts: list[str]) -> dict[str, float]:
    """The share of the texts that have each word. A word of only one conversation is never a name."""
    counts = Counter(word for text in texts for word in set(words_in(text)))
    # People and places say little about what was wanted, so they count for less.
    proper = Counter(word for text in texts for word in set(words_in(" ".join(_PROPER.findall(text)))))
    return {
        word: (count - 0.8 * proper[word]) / len(texts)
        for word, count in counts.items()
        if count > 1 and len(word) > 1 and word not in _EMPTY and word not in _weak_words()
    }


@cache
def _weak_words() -> set[str]:
    """Words that help to tell requests apart, and read badly in a name."""
    common = files("pepe_nb.promotion").joinpath("filler.txt").read_text("utf-8")
    vague = {"try", "tried", "trying", "tell", "go", "gone", "think", "getting", "seems", "myself", "instead"}
    return (set(common.split()) | vague) - {"up", "name", "number", "search", "find"}


def _distinct(words: list[str]) -> list[str]:
    """The first few, without a second form of any."""
    kept: dict[str, str] = {}
    for word in words[:20]:
        kept.setdefault(word.removesuffix("s")[:4], word)
    return list(kept.values())


def _phrase(words: list[str], texts: list[str]) -> str:
    """The words in the order in which they are usually said."""
    places = defaultdict(list)
    for text in texts:
        said = words_in(text)
        for word in set(words).intersection(said):
            places[word].append(said.index(word) / len(said))
    return " ".join(sorted(words, key=lambda word: statistics.fmean(places[word])))
