"""`bitfold tokenize` gives the ids that the `tokenizers` and `transformers` packages give."""

import json
import random

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

FRAGMENTS = [
    *["the", "The", "tokens", "don't", "WE'LL", "it'\u017f"],
    *["snake_case", "3", "2024", "1234567", "-", "--", "?!"],
    *[" ", " ", " ", "  ", "     ", "\t", "\n", "\n\n", "\r\n", " \n ", "\x0b", "\x1c", "\x00", "$", "▁"],
    *["\u0085", "\u00a0", "\u180e", "\u2003", "\u200b", "\u2028", "\u3000"],
    *["😀", "👍🏽", "👩\u200d👩\u200d👧", "🇯🇵", "❤\ufe0f", "\U0001fae9"],
    *["中文", "日本語のテキスト", "。", "한국어", "\u1112\u1161\u11ab"],
    *["\U00020000", "\U00031350", "\U0002ebf0"],
    *["é", "e\u0301", "a\u0301\u0323", "\u0301", "İ", "ΟΔΟΣ"],
    *["ﬁ", "²", "Ⅷ", "٣٤", "हिन्दी", "ภาษาไทย", "Привет"],
    *["<s>", "</s>", "<s", "<|endoftext|>", "<|im_start|>"],
    *["<mask>", "<left>", "<right>", "word", "Mixed Case"],
]  # fmt: skip


def awkward_text(seed, length=4000):
    return "".join(random.Random(seed).choices(FRAGMENTS, k=length))


def split_then_bytes(digits):
    pattern = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|" + digits
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )  # fmt: skip
    return pre.Sequence(
        [pre.Split(Regex(pattern), "isolated"), pre.ByteLevel(add_prefix_space=False, use_regex=False)]
    )


def train(corpus, words, alphabet=(), **model_options):
    """A small BPE tokenizer, with merges that stay within `words`."""
    tokenizer = Tokenizer(models.BPE(**model_options))
    tokenizer.pre_tokenizer = words
    specials = ["<unk>", "<s>", "</s>", "<|endoftext|>"]
    trainer = trainers.BpeTrainer(
        vocab_size=2000, special_tokens=specials, initial_alphabet=list(alphabet), show_progress=False
    )
    tokenizer.train_from_iterator([corpus], trainer)
    return tokenizer


def with_bos():
    return processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])


def llama3(corpus):
    tokenizer = train(corpus, split_then_bytes(r"\p{N}{1,3}"), pre.ByteLevel.alphabet(), ignore_merges=True)
    # With half of the merges gone, only `ignore_merges` reaches the longer tokens.
    definition = json.loads(tokenizer.to_str())
    del definition["model"]["merges"][900:]
    tokenizer = Tokenizer.from_str(json.dumps(definition))
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=False), with_bos()])
    return tokenizer


def qwen(corpus):
    tokenizer = train(corpus, split_then_bytes(r"\p{N}"), pre.ByteLevel.alphabet())
    tokenizer.normalizer = norm.NFC()
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    return tokenizer


def byte_fallback(corpus):
    """Trained on ASCII alone, so that everything else falls back to bytes."""
    words = pre.Split(Regex("▁*[^▁]+"), "isolated")
    ascii_corpus = corpus.encode("ascii", "ignore").decode().replace(" ", "▁")
    definition = json.loads(
        train(ascii_corpus, words, unk_token="<unk>", fuse_unk=True, byte_fallback=True).to_str()
    )
    vocabulary = definition["model"]["vocab"]
    for byte in range(256):
        vocabulary[f"<0x{byte:02X}>"] = len(vocabulary)
    tokenizer = Tokenizer.from_str(json.dumps(definition | {"pre_tokenizer": None}))
    tokenizer.post_processor = with_bos()
    return tokenizer


def llama2(corpus):
    tokenizer = byte_fallback(corpus)
    tokenizer.normalizer = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])
    return tokenizer


def mistral(corpus):
    tokenizer = byte_fallback(corpus)
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    return tokenizer


@pytest.fixture
def ids_of(bitfold, tmp_path):
    def run(folder, text):
        file = tmp_path / "text.txt"
        file.write_bytes(text.encode())
        return bitfold.json("tokenize", folder, "--file", file, "--keep-crlf")["ids"]

    return run


@pytest.fixture
def wikitext(shared):
    return (shared / "text" / "wikitext2-test.txt").read_bytes().decode()


def assert_same(ours, theirs):
    """Shows only the first difference: pytest would take minutes over two long lists."""
    first = next(
        (i for i, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), min(len(ours), len(theirs))
    )
    assert ours[first : first + 8] == theirs[first : first + 8], f"at token {first}"


@pytest.fixture
def check(ids_of, tmp_path):
    def run(tokenizer, *texts):
        tokenizer.save(str(tmp_path / "tokenizer.json"))
        for text in texts:
            assert_same(ids_of(tmp_path, text), tokenizer.encode(text).ids)

    return run


@pytest.mark.parametrize(
    "name",
    [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "openai-community/gpt2",
        "FacebookAI/roberta-base",
        "google-bert/bert-base-cased",
        "sentence-transformers/all-MiniLM-L6-v2",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_published_tokenizers(name, fetch_model, wikitext, ids_of, check):
    folder = fetch_model(name, ("*.json", "merges.txt"))
    text = wikitext + awkward_text(2)
    assert_same(ids_of(folder, text), AutoTokenizer.from_pretrained(folder).encode(text))
    # With no config beside it, no class puts its own steps in place of the file's.
    own = Tokenizer.from_file(str(folder / "tokenizer.json"))
    own.no_truncation()
    own.no_padding()
    check(own, text)


@pytest.mark.parametrize("family", [llama3, qwen, llama2, mistral])
def test_families(family, wikitext, check):
    check(family(wikitext[:100_000] + awkward_text(3)), wikitext + awkward_text(4), "", " ", "<s>a", "a")


@pytest.fixture
def small():
    """Its merges cross every kind of boundary, so a cut in the wrong place changes the ids."""
    text = awkward_text(5)
    tokenizer = train(text + text.replace(" ", "▁"), pre.FixedLength(12), unk_token="<unk>", fuse_unk=True)
    tokenizer.pre_tokenizer = None
    return tokenizer


@pytest.mark.parametrize(
    "behavior", ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
)
def test_split_behaviors(behavior, small, check):
    for pattern in [" ", Regex(r"\s|\p{N}"), Regex(r"\p{L}*")]:
        for invert in [False, True]:
            small.pre_tokenizer = pre.Split(pattern, behavior, invert)
            check(small, awkward_text(6))


def test_patterns(small, check):
    for pattern in [
        r"\w+|\W",
        r"\b",
        r"\d{1,3}(?=(?:\d{3})*\b)",
        r"\p{N}{1,3}+|\h{2}?e",
        r"[\p{Han}\p{Hiragana}]+|[\p{P}\p{S}]+|\P{L}",
        r" ?[^(\s|[.,!?…。])]+",
        r"\s+$|^.|(?m:e.)",
        r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
        r"[[:alpha:]]+|[[:punct:][:space:]]+|[\u0660-\u0669\x{1F600}-]",
    ]:
        small.pre_tokenizer = pre.Split(Regex(pattern), "isolated")
        check(small, awkward_text(7))


def test_pre_tokenizers(small, check):
    for step in [
        pre.CharDelimiterSplit("e"),
        pre.Digits(individual_digits=False),
        pre.Punctuation("contiguous"),
        pre.Whitespace(),
        pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace(prepend_scheme="first")]),
        pre.Sequence([pre.Digits(individual_digits=True), pre.ByteLevel(add_prefix_space=True)]),
        *(
            pre.Metaspace("▁", scheme, split)
            for scheme in ["always", "first", "never"]
            for split in [False, True]
        ),
    ]:
        small.pre_tokenizer = step
        check(small, "the " + awkward_text(8), "<s>the")


def test_normalizers(check):
    tokenizer = byte_fallback(awkward_text(9))
    for step in [
        *[norm.NFC(), norm.NFD(), norm.NFKC(), norm.NFKD(), norm.Lowercase(), norm.ByteLevel()],
        norm.Sequence([norm.NFD(), norm.StripAccents()]),
        norm.Sequence([norm.Strip(left=True, right=False), norm.Replace(Regex(" {2,}"), " ")]),
        norm.Sequence([norm.Strip(left=False, right=True), norm.Prepend("é")]),
    ]:
        tokenizer.normalizer = step
        check(tokenizer, awkward_text(10))


@pytest.mark.parametrize("family", [qwen, llama2, mistral])
@pytest.mark.parametrize("normalized", [False, True])
def test_added_tokens(family, normalized, check):
    tokenizer = family(awkward_text(11))
    flags = {"<left>": {"lstrip": True}, "<right>": {"rstrip": True}, "word": {"single_word": True}}
    contents = [*flags, "<s", "e\u0301", "Mixed Case"]
    tokenizer.add_tokens(
        [AddedToken(text, normalized=normalized, **flags.get(text, {})) for text in contents]
    )
    check(tokenizer, awkward_text(12))


def test_post_processors(small, check):
    for step in [
        processors.BertProcessing(("</s>", 2), ("<s>", 1)),
        processors.TemplateProcessing(single="<s> <s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)]),
    ]:
        small.post_processor = step
        check(small, "the tokens", "")


def test_affixes_on_subwords(check):
    affixes = {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"}
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", **affixes))
    tokenizer.pre_tokenizer = pre.Whitespace()
    trainer = trainers.BpeTrainer(vocab_size=500, special_tokens=["<unk>"], show_progress=False, **affixes)
    tokenizer.train_from_iterator([awkward_text(13, length=200)], trainer)
    check(tokenizer, awkward_text(14))


@pytest.mark.parametrize("add_bos_token", [False, True])
@pytest.mark.parametrize(
    ("family", "tokenizer_class"),
    [(llama3, "PreTrainedTokenizerFast"), (qwen, "Qwen2Tokenizer"), (mistral, "LlamaTokenizer")],
)
def test_tokenizer_config_as_transformers_reads_it(family, tokenizer_class, add_bos_token, ids_of, tmp_path):
    tokenizer = family(awkward_text(15))
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    numbered = {added.pop("id"): added for added in json.loads(tokenizer.to_str())["added_tokens"]}
    numbered[tokenizer.get_vocab_size()] = {"content": "<left>", "lstrip": True, "special": False}
    config = {
        "tokenizer_class": tokenizer_class,
        "bos_token": "<s>",
        "eos_token": "</s>",
        "pad_token": "<right>",
        "additional_special_tokens": ["<mask>"],
        "added_tokens_decoder": numbered,
        "add_bos_token": add_bos_token,
        "add_eos_token": not add_bos_token,
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    text = awkward_text(16)
    assert_same(ids_of(tmp_path, text), AutoTokenizer.from_pretrained(tmp_path).encode(text))


BYTE_LEVEL_CLASSES = [
    "GPT2TokenizerFast",
    "GPTNeoXTokenizer",
    "Qwen2Tokenizer",
    "Qwen3_5Tokenizer",
    "BartTokenizer",
]
SENTENCEPIECE_CLASSES = ["LlamaTokenizer", "LlamaTokenizerFast", "CodeLlamaTokenizer", "GemmaTokenizer"]
CONTENTS = ["<s>", "</s>", "<|im_start|>", "<mask>", "<left>", "<right>", "word", "Mixed Case"]
ROLES = ["bos_token", "eos_token", "pad_token", "mask_token"]


def random_files(rng, definition, is_byte_level):
    """A tokenizer's files, with any mix of the keys that transformers acts on."""

    def flagged(content, **more):
        flags = ["lstrip", "rstrip", "single_word", "normalized", "special"]
        return {"content": content} | {flag: rng.random() < 0.4 for flag in flags} | more

    def some(choices):
        return {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.4}

    def contents():
        return rng.sample(CONTENTS, rng.randint(0, 3))

    first = len(definition["model"]["vocab"])
    added = definition["added_tokens"] + [
        flagged(content, id=first + i)
        for i, content in enumerate(rng.sample(CONTENTS[2:5], rng.randint(0, 2)))
    ]
    numbered = {token["id"]: {key: token[key] for key in token if key != "id"} for token in added}
    classes = [*(BYTE_LEVEL_CLASSES if is_byte_level else SENTENCEPIECE_CLASSES), "PreTrainedTokenizerFast"]
    config = some(
        {
            role: [*CONTENTS, flagged(rng.choice(CONTENTS), __type="AddedToken", special=True)]
            for role in ROLES
        }
        | {key: [False, True] for key in ["add_bos_token", "add_eos_token", "add_prefix_space", "legacy"]}
        | {
            "split_special_tokens": [False, True],
            "clean_up_tokenization_spaces": [True],
            "image_token": CONTENTS,
            "additional_special_tokens": [contents()],
            "extra_special_tokens": [contents(), {}, {"audio_token": rng.choice(CONTENTS)}],
            "added_tokens_decoder": [numbered, numbered | {first + 1: flagged("<right>")}, {}],
        }
    )
    if rng.random() < 0.8:
        config["tokenizer_class"] = rng.choice(classes)
    types = ["llama", "mistral", "bitnet", *(["qwen2", "qwen3", "gpt2"] if is_byte_level else ["gemma"])]
    older = {role: [*CONTENTS, flagged(rng.choice(CONTENTS))] for role in ROLES}
    return {
        "tokenizer.json": definition | {"added_tokens": added},
        "tokenizer_config.json": config,
    } | some(
        {
            "config.json": [{"model_type": name} for name in types],
            "special_tokens_map.json": [some(older | {"additional_special_tokens": [contents()]})],
            "added_tokens.json": [{content: first + 1 + i for i, content in enumerate(contents())}],
        }
    )


@pytest.mark.parametrize("family", [llama3, qwen, llama2, mistral])
def test_any_mix_of_files_and_keys(family, ids_of, tmp_path):
    definition = json.loads(family(awkward_text(17)).to_str())
    text = "the " + awkward_text(18, length=1000)
    for seed in range(100):
        folder = tmp_path / str(seed)
        folder.mkdir()
        files = random_files(random.Random(seed), definition, family in (llama3, qwen))
        for name, contents in files.items():
            (folder / name).write_text(json.dumps(contents))
        assert_same(ids_of(folder, text), AutoTokenizer.from_pretrained(folder).encode(text))


@pytest.mark.parametrize("version", ["4.57.3", "5.0.0"])
def test_the_fix_for_mistrals_pattern(version, ids_of, tmp_path):
    definition = json.loads(llama3(awkward_text(19)).to_str())
    vocabulary = definition["model"]["vocab"]
    vocabulary |= {f"<{i}>": i for i in range(len(vocabulary), 100_001)}
    (tmp_path / "tokenizer.json").write_text(json.dumps(definition))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"fix_mistral_regex": True}))
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "mistral", "transformers_version": version})
    )
    text = awkward_text(20)
    assert_same(ids_of(tmp_path, text), AutoTokenizer.from_pretrained(tmp_path).encode(text))
