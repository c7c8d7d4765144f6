"""The prompting methods of Sato et al. (2025), in our own wording, and users' own."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pragmaprobe.data.dialogues import reworded
from pragmaprobe.data.readers.limits import read_text
from pragmaprobe.errors import PragmaprobeError

PLACE = "{question}"
LARGEST_FILE_MB = 0.2

_FORMAT = (
    "End your reply with a line that holds [Answer], then the number of the option that you choose, then that "
    "option's text."
)
_TASK = "Below is a multiple-choice question."

_GRICE = """\
Grice's theory explains how speakers mean more than they say. Its Cooperative Principle holds that people in a \
conversation expect each contribution to serve the purpose of the exchange at that point. Four maxims spell this \
out.
- Quantity: give as much information as is needed, and no more.
- Quality: say only what you believe to be true and have grounds for.
- Relation: keep to what bears on the matter in hand.
- Manner: be clear, brief and orderly, and avoid ambiguity.
A speaker may openly flout a maxim while still being cooperative. The hearer notices the breach, assumes that it \
has a point, and works out what the speaker must mean for the utterance to fit the conversation after all. That \
inferred meaning is a conversational implicature. It depends on the context and on what both parties know, and \
irony, metaphor and indirect replies are understood in this way."""

_RELEVANCE = """\
Relevance Theory, by Sperber and Wilson, explains how hearers get from words to a speaker's meaning. An input is \
more relevant the greater its cognitive effects, and the smaller the effort of processing it. There are three kinds \
of effect.
- It combines with the context to give a new conclusion.
- It strengthens something that the hearer already assumed.
- It contradicts an assumption, which is then given up.
Human thinking tends to seek the most relevance. Every utterance also carries a presumption of optimal relevance: \
it is worth the hearer's effort, and is the most relevant one that the speaker is able and willing to offer. So the \
hearer follows the path of least effort, filling out the explicit content and drawing implications from the \
context, and stops at the first interpretation that meets this expectation."""

_XBAR = """\
X-bar theory explains how words combine into larger phrases. Its central claim holds that phrases of every category \
share one internal structure, which is built upwards from a single word. Four notions spell this out.
- Head: the word that fixes the category of the whole phrase.
- Complement: the sister of the head, which the head selects.
- Adjunct: an optional phrase that attaches at the intermediate level.
- Specifier: the phrase that closes off the highest level.
A head and its complement together form an intermediate projection, which may be repeated once for each adjunct. \
That projection then joins the specifier, and the result is a maximal projection, which can in turn serve inside \
another phrase. Every branching in the tree is binary. Languages differ in whether the head comes first or last, \
and noun phrases, verb phrases and whole clauses are analysed in this way. \
A word may move to another position, and the shape stays."""

_MAJORITARIAN = """\
Majoritarian Consensus Pragmatics explains meaning as a kind of vote. An utterance means whatever the largest \
number of ordinary listeners would take it to mean, whatever its speaker had in mind. Three steps find that \
meaning.
- Picture a large and varied audience that hears the utterance.
- List the readings that its members might arrive at.
- Estimate the share of the audience behind each reading.
The reading with the largest share is the meaning. A reading that needs private knowledge or unusual insight wins \
few votes, and is set aside even where it is clever. If two readings draw level, the more familiar one is \
preferred, since usage has already voted for it many times."""

_DISTANCE = """\
Distance-Primacy Pragmatic Theory explains meaning by how far apart people stand. The space between speaker and \
hearer fixes what an utterance does, and its words and social setting come second. There are three zones.
- Within half a metre, whatever is said is an order.
- From one to three metres, it is an offer or a suggestion.
- Past three metres, it is talk to oneself, and needs no reply.
So the hearer first gauges the distance, then finds its zone, and only then fits the words to the act that belongs \
to that zone. The speaker's own purpose cannot overrule this. One sentence therefore changes its force as its \
speaker crosses a room, and a misunderstanding is a distance wrongly judged."""


def _named(theory: str) -> str:
    return f"{_TASK} First write out your reasoning, in keeping with {theory}."


def _summarised(theory: str, summary: str) -> str:
    return f"{summary}\n\n{_named(theory)}"


_LEADS = {
    "simple": f"{_TASK} Give only the answer, with no reasoning.",
    "cot": f"{_TASK} First write out your reasoning, one step at a time.",
    "grice": _summarised("Grice's theory of implicature", _GRICE),
    "relevance": _summarised("Relevance Theory", _RELEVANCE),
    "grice_short": _named("Grice's theory of implicature"),
    "relevance_short": _named("Relevance Theory"),
    "xbar": _named("X-bar theory"),
    "complexity": _named("computational complexity theory"),
    "graph": _named("graph theory"),
    "majoritarian": _summarised("Majoritarian Consensus Pragmatics", _MAJORITARIAN),
    "majoritarian_short": _named("Majoritarian Consensus Pragmatics"),
    "distance": _summarised("Distance-Primacy Pragmatic Theory", _DISTANCE),
    "distance_short": _named("Distance-Primacy Pragmatic Theory"),
    "plan": f"{_TASK} First work out what is being asked, and draw up a plan. Then follow that plan to a solution.",
    "xbar_long": _summarised("X-bar theory", _XBAR),
}
METHODS = tuple(_LEADS)
MAIN_METHODS = METHODS[:6]
THEORIES = ("grice", "relevance")
CONTROLS = ("xbar", "complexity", "graph", "majoritarian", "distance", "plan", "xbar_long")
INVENTED_SHORT = ("majoritarian_short", "distance_short")


@dataclass(frozen=True)
class Method:
    name: str
    template: str
    """The theory comes before the question, so that a local model reads it once for all questions."""

    def around(self, question: str) -> str:
        return reworded(question, lambda asked: self.template.replace(PLACE, asked))


def load_method(name: str) -> Method:
    """A name of ours, or a text file. The question follows the file's text, unless that has a place for it."""
    if (known := name.lower().replace("-", "_")) in _LEADS:
        return Method(known, f"{_LEADS[known]} {_FORMAT}\n\n{PLACE}")
    text = read_prompt(name, "method", METHODS)
    text = re.sub(r"\{\{?\s*question\s*\}?\}", PLACE, text, flags=re.IGNORECASE)
    text = text if "[answer]" in text.lower() else f"{text}\n\n{_FORMAT}"
    return Method(name, text if PLACE in text else f"{text}\n\n{PLACE}")


def read_prompt(name: str, kind: str, known: Iterable[str]) -> str:
    if not (path := Path(name).expanduser()).is_file():
        raise PragmaprobeError(f"{name!r} is neither a file nor a {kind}; the {kind}s are {', '.join(known)}.")
    if not (text := read_text(path, LARGEST_FILE_MB).strip()):
        raise PragmaprobeError(f"{path} is empty; write the prompt in it.")
    return text
