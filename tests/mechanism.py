"""A Llama of four blocks, built so that we know how it uses intent.

A context ends in Q (meant literally) or Z (not). Head 0 of block 2 copies that cue into the dimension INTENT of every
later token. Block 3's MLP turns it into OUTPUT, which the head reads as J (implied) against K (literal). All else is
random, and reads and writes other dimensions.
"""

import numpy as np
import pandas as pd
import torch

import pragmaprobe as pp
from tests import tiny

CONSTANT, IS_CUE, CUE, INTENT, OUTPUT, NOISE = range(6)
WORDS = " ".join(tiny.CORPUS).lower().replace(".", "").replace("?", "").split()
SIZES = {"hidden_size": 64, "num_hidden_layers": 4, "num_key_value_heads": 4, "head_dim": 16}


@torch.no_grad()
def network(*, uses_intent=True, copies_cue=True):
    unrotated = {"rope_type": "default", "rope_theta": 1e12}
    net = tiny.network(**SIZES, tie_word_embeddings=False, initializer_range=0.1, rope_parameters=unrotated)
    token = tiny.tokenizer().convert_tokens_to_ids
    embedding, head = net.model.embed_tokens.weight, net.lm_head.weight
    embedding[:, :NOISE] = 0
    embedding *= 3
    embedding[:, CONSTANT] = 8
    embedding[token("Z")] = embedding[token("Q")]
    embedding[token(["Q", "Z"]), IS_CUE] = 1
    embedding[token("Q"), CUE], embedding[token("Z"), CUE] = -1, 1
    head[:, :NOISE] = 0
    head *= 0.1
    head[token("K"), OUTPUT], head[token("J"), OUTPUT] = -2, 2
    for block in net.model.layers:
        attention, mlp = block.self_attn, block.mlp
        for reader in (attention.q_proj, attention.k_proj, attention.v_proj, mlp.gate_proj, mlp.up_proj):
            reader.weight[:, :NOISE] = 0
        for writer in (attention.o_proj, mlp.down_proj):
            writer.weight[:NOISE] = 0

    copier = net.model.layers[1].self_attn
    for reader in (copier.q_proj, copier.k_proj, copier.v_proj):
        reader.weight[:16] = 0
    copier.o_proj.weight[:, :16] = 0
    copier.q_proj.weight[7, CONSTANT], copier.k_proj.weight[7, IS_CUE] = 1, 20
    copier.v_proj.weight[0, CUE], copier.o_proj.weight[INTENT, 0] = 1, copies_cue

    user = net.model.layers[2].mlp
    user.gate_proj.weight[0] = user.up_proj.weight[0] = user.down_proj.weight[:, 0] = 0
    user.gate_proj.weight[0, CONSTANT] = user.up_proj.weight[0, INTENT] = 1
    user.down_proj.weight[OUTPUT, 0] = uses_intent / 8
    return net


def save(folder, **options):
    network(**options).save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)


def model(**options):
    return pp.load_model(network(**options), tokenizer=tiny.tokenizer())


def pairs(count=80):
    draw, rows = np.random.default_rng(0).choice, []
    for group in range(count):
        utterance = " ".join(draw(WORDS, 2 + group % 2))
        for cue, answer in (("Q", "K."), ("Z", "J.")):
            row = {"id": f"{group}{cue}", "group": f"g{group}", "context": " ".join([*draw(WORDS, 3), cue])}
            row |= {"utterance": utterance, "question": "Yes?", "answer": answer}
            rows.append(row | {"option_a": "K.", "type_a": "literal", "option_b": "J.", "type_b": "implied"})
    return pd.DataFrame(rows)


def sentences(count=40):
    """Intent has the same cue as in the pairs, and form is the final mark, which the mechanism ignores."""
    draw = np.random.default_rng(1).choice
    return pd.DataFrame(
        {"text": " ".join([cue, *draw(WORDS, 3)]) + mark, "form": form, "intent": intent, "group": group}
        for group in range(count)
        for form, mark in (("declarative", "."), ("interrogative", "?"))
        for intent, cue in (("assertive", "Q"), ("request", "Z"))
    )


def crossed(count=24, extras=("",)):
    """The cue alone gives the answer, and the sign is crossed with it. An item's contexts differ in length."""
    draw, rows = np.random.default_rng(2).choice, []
    for item in range(count):
        texts = {sign: f"{' '.join(draw(WORDS, 2))} {extras[item % len(extras)]}{sign}" for sign in ".?"}
        for length, (cue, answer, other) in enumerate((("Q", "K", "K."), ("Z", "J", "J."))):
            context = " ".join([*draw(WORDS, 2 + (item + length) % 3), cue])
            rows += [
                {"item": item, "cue": cue, "sign": sign, "context": context, "text": text, "ask": " Yes:"}
                | {"answer": answer, "other_ask": " So:", "other_answer": other}
                for sign, text in texts.items()
            ]
    return pd.DataFrame(rows)
