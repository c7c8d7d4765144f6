"""The words that a page may use, for a reader from another field. A page explains those that it shows."""

import re

TERMS = {
    "DPO": "Direct preference optimisation: tuning that makes a preferred answer more likely than a rejected one.",
    "SFT": "Supervised fine-tuning: tuning on the right answer alone.",
    "LoRA": "Tuning small added matrices, an adapter, and leaving the model's own weights as they are.",
    "base": "The model before the tuning that is studied.",
    "arm": "One tuned copy of the model, with its own layers or method.",
    "gold": "The answer that the data mark as right.",
    "hidden state": "The vector by which a model represents one token at one layer.",
    "residual stream": "The hidden states as they pass from each block of the model to the next.",
    "direction": "A line through the space of hidden states, along which two kinds of sentence differ.",
    "region": "A stretch of words that is measured in each sentence.",
    "logit lens": "Reading an answer from an earlier layer, as if it were the last.",
    "difference of means": "The direction from the mean hidden state of one meaning to that of the other.",
    "loss": "The error that training lowers.",
    "situation": "All that comes before a question's options: the context, the utterance and the question.",
    "cot": "Chain of thought: a prompt that asks the model to reason step by step before it answers.",
    "pmi": "A scoring rule: how much more probable the question makes an option than it is by itself.",
    "probe": "A simple classifier that is trained to read a property from hidden states, or from a sentence's words.",
    "bag of words": "A baseline that sees only which words a sentence has, and no model.",
    "untrained model": "The same architecture with random weights.",
    "crossover": "A layer from which the second factor separates the sentences more than the first, after it did less.",
    "form": "How a sentence is built: as a statement, say, or as a question.",
    "intent": "What the speaker means: to tell or to ask, say, or the literal reading or the implied one.",
    "centroid": "The mean hidden state of a set of sentences.",
    "view": "One way to read the sentences: a prompt format, together with a space in which distances are measured.",
    "standardised": "Each dimension is divided by its spread, so that no few large dimensions rule the distances.",
    "PCA": "Principal component analysis: the directions in which the hidden states vary most.",
    "frame": "A sentence pattern, such as 'Could you ...?', that several items share.",
    "CKA": "Centred kernel alignment: how alike two models arrange the same sentences, from 0 to 1.",
    "surprisal": "How unexpected a word is to the model: minus the logarithm of its probability.",
    "nats": "The unit of a natural logarithm. One nat more makes an answer's odds 2.7 times as large.",
    "patch": "Putting one sentence's hidden state in the place of another's, to see whether the answer follows.",
    "steering": "Adding a direction to the hidden states, to see whether the answer moves.",
    "shuffled labels": "A control: the same method, after the labels were mixed at random.",
    "DAS": "Distributed alignment search: training a subspace in which a patch changes the answer.",
    "LNRS": "Length-normalised relative score: a judge's score for an answer over the gold's, adjusted for length.",
    "audit": "A test of a judge on answers whose quality is known.",
    "win rate": "How often the listener finds the image better from one speaker's caption than from another's.",
    "entailment": "The probability, by a classifier, that an answer implies the right answer.",
    "recall": (
        "How often the listener finds the right image: at its first try, or within the number of tries that is given."
    ),
    "seed": "The number that fixes the random choices of a run. Another seed gives a slightly different result.",
    "warm-up": "The first steps of training, in which the learning rate rises to its full size.",
    "inconclusive": "Neither significant nor shown to be small. It is no evidence that there is no effect.",
}
_WU = "Wu, Yang, Chen and Su (2024), Rethinking Pragmatics in Large Language Models"
PAPERS = dict.fromkeys(("layer-depth", "tuning-study", "lnrs", "refgame", "human-study"), _WU) | {
    "crossover": "Mazzaccara and Bernardi (2026), The Emergence of the Pragmatic Dimension in Instructed-LMs",
    "prompting": "Sato, Kawano and Yoshino (2025), Pragmatic Theories Enhance Understanding of Implied Meanings in "
    "LLMs",
}
"""By study, the paper whose design it follows."""


class Glossary:
    """Explains each term once, where a page first uses it."""

    def __init__(self) -> None:
        self._left = dict(TERMS)

    def new_in(self, text: str) -> dict[str, str]:
        """In the order in which the text uses them."""
        found = {
            term: re.search(rf"(?<![\w-]){term}(s|es|ing|ed)?\b", text, re.IGNORECASE if term.islower() else 0)
            for term in self._left
        }
        places = {term: match.start() for term, match in found.items() if match}
        return {term: self._left.pop(term) for term in sorted(places, key=places.__getitem__)}
