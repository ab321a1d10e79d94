"""Small tokenizers in the styles of real models, and texts that are hard to tokenize."""

import functools
import json
import random

from tokenizers import (
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

TEXTS = [
    "",
    " ",
    "Hello, world! It's 9 o'clock; we'LL see, they'Re here, I'M not.",
    "  two before,   three within, and four after    ",
    "tabs\t\tand\nnew lines\n\n\n  indented\r\n\r\nend \n",
    "1 22 333 4444 1234567890 3.14159 1,000,000 x2y ٣٤٥ ½ Ⅷ ²",
    "Привет, мир! Γειά σου κόσμε. שלום עולם مرحبا بالعالم",
    "你好，世界。こんにちは、カタカナ。안녕하세요 สวัสดีครับ नमस्ते दुनिया",
    "🙂🙂 👩‍👩‍👧‍👦 🇩🇪 ❤️ 👍🏽x",
    "caf\u00e9 cafe\u0301 A\u030a \u212b \ufb01 \u1112\u1161\u11ab q\u0323\u0307 '\u017f",
    "no\u00a0break \u2003em\u3000wide \u180e \u200b zero \x85next\u2028line \x1c\x1f \x00 \ufeff",
    "def f(x):\n    return x**2  # squared\n\n\nprint(f'{f(3)=}')",
    "<s>start</s> mid <s> <|endoftext|><|im_start|>user\nhi<|im_end|> <|im_ <tool> <0x41>",
    "\u2581marks \u2581\u2581 Ġ and Ċ",
]


def random_texts(count):
    """Fragments of the texts, joined at random."""
    rng = random.Random(0)
    corpus = " ".join(TEXTS)

    def fragment():
        start = rng.randrange(len(corpus))
        return corpus[start : start + rng.randint(1, 12)]

    return ["".join(fragment() for _ in range(rng.randint(1, 10))) for _ in range(count)]


def assert_same_tokens(model, reference):
    for text in TEXTS + random_texts(300):
        ids = reference.encode(text).ids
        assert model.encode(text) == ids, ascii(text)
        assert model.decode(ids) == reference.decode(ids, skip_special_tokens=False), ascii(text)


def words_pattern(digits):
    return Regex(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        + digits
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def begin_with(token, tokenizer):
    special = [(token, tokenizer.token_to_id(token))]
    return processors.TemplateProcessing(single=f"{token} $A", special_tokens=special)


def byte_level(*steps, normalizer=None, ignore_merges=False):
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(list(steps))
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=700, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(TEXTS, trainer)
    tokenizer.add_special_tokens(["<s>", "</s>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(["<tool>"])
    return tokenizer


def gpt2():
    return byte_level(pre_tokenizers.ByteLevel(add_prefix_space=False))


def prefix_space():
    return byte_level(pre_tokenizers.Digits(), pre_tokenizers.ByteLevel(add_prefix_space=True))


def smollm():
    digits = pre_tokenizers.Digits(individual_digits=True)
    return byte_level(digits, pre_tokenizers.ByteLevel(add_prefix_space=False))


def split_bytes(digits):
    return (
        pre_tokenizers.Split(words_pattern(digits), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    )


def llama3():
    trained = byte_level(*split_bytes(r"\p{N}{1,3}"), ignore_merges=True)
    # Without its last merges, some words can only be found whole.
    content = json.loads(trained.to_str())
    del content["model"]["merges"][-200:]
    tokenizer = Tokenizer.from_str(json.dumps(content))
    steps = [processors.ByteLevel(trim_offsets=False), begin_with("<s>", tokenizer)]
    tokenizer.post_processor = processors.Sequence(steps)
    return tokenizer


def qwen():
    return byte_level(*split_bytes(r"\p{N}"), normalizer=normalizers.NFC())


def sentencepiece(byte_fallback=True):
    """Some characters are left out of the vocabulary, and a token's rank is its id."""
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=350, limit_alphabet=90, show_progress=False)
    trained.train_from_iterator(TEXTS, trainer)

    special = ["<unk>", "<s>", "</s>"]
    learned = sorted(trained.get_vocab(), key=trained.token_to_id)
    pieces = [piece for piece in [*learned, "▁▁", "▁▁▁▁"] if piece not in special]
    spellings = special + [f"<0x{byte:02X}>" for byte in range(256)] + pieces
    merges = [
        (piece[:cut], piece[cut:])
        for piece in pieces
        for cut in range(1, len(piece))
        if piece[:cut] in pieces and piece[cut:] in pieces
    ]
    vocabulary = {spelling: token for token, spelling in enumerate(spellings)}
    tokenizer = Tokenizer(
        models.BPE(
            vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=byte_fallback
        )
    )
    tokenizer.add_special_tokens(special)
    tokenizer.post_processor = begin_with("<s>", tokenizer)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    return tokenizer


def llama2():
    tokenizer = sentencepiece()
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(steps)
    return tokenizer


def mistral():
    tokenizer = sentencepiece()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    return tokenizer


def metaspace():
    tokenizer = sentencepiece(byte_fallback=False)
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    return tokenizer


STYLES = {
    make.__name__: functools.cache(make)
    for make in [gpt2, prefix_space, smollm, llama3, qwen, llama2, mistral, metaspace]
}
