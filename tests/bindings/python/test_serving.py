"""`tape serve` and `tape chat` as their users meet them, on small models with random weights."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from unittest import mock

import numpy as np
import openai
import pytest
import safetensors.numpy
import tapevm
import tokenizers
from tapevm.text import command
from tapevm.text.reply_text import ReplyText
from tapevm.text.tokenizer import Tokenizer

ROOT = Path(__file__).resolve().parents[3]
sys.path.append(str(ROOT / "tools"))
from check_serving import serving, storm  # noqa: E402

# The client calls /v1/completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

START, END = 256, 257
TEMPLATE = (
    "{% for m in messages %}{{ '<|' + 'start|>' + m.role + '\n' + m.content + eos_token }}{% endfor %}"
    "<|start|>{{ 'assistant\n' }}"
)
SIZES = {"vocab_size": 258, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2}
HELLO = [{"role": "user", "content": "Hello"}]


def write_tokenizer(folder, template=TEMPLATE, tokenizer=None):
    if tokenizer is None:
        alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({c: n for n, c in enumerate(alphabet)}, []))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|start|>", "<|end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"chat_template": template, "eos_token": {"content": "<|end|>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return tokenizer


def write_model(folder, kind, seed=0, **more):
    config = SIZES | {"model_type": kind} | more
    (folder / "config.json").write_text(json.dumps(config))
    with tapevm.Engine("cpu", seed=seed) as engine:
        engine.load(tapevm.compile(ROOT / f"models/{kind}.tl", config=config))
        weights = {name: engine[name].numpy() for name in engine if name.endswith(("weight", "bias"))}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    write_tokenizer(folder)
    return folder


def flags(folder):
    return [str(folder), "--device=cpu", "--threads=1", "--cache-mib=1"]


def tape(*arguments, given=""):
    line = [sys.executable, "-m", "tapevm", *arguments]
    return subprocess.run(line, input=given.encode(), capture_output=True, timeout=120)


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TAPE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("TAPE_API_KEY", raising=False)
        yield


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("llama"), "llama", max_position_embeddings=4096)


@pytest.fixture(scope="module")
def served(model):
    with serving(*flags(model), "--name=tiny") as running:
        yield running


@pytest.fixture(scope="module")
def client(served):
    return openai.OpenAI(base_url=served.url, api_key="none", max_retries=0)


def test_a_reply_is_what_generate_gives_streamed_or_not(model, client):
    words = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    prompt = words.encode("<|start|>user\nHello<|end|><|start|>assistant\n").ids
    plain = tapevm.compile(ROOT / "models/llama.tl", weights=model)
    made = tapevm.Engine("cpu").run(plain, "generate", prompt=prompt, count=20, temperature=0, top_k=0)
    wanted = words.decode(made["generated"].numpy()[:20].tolist())
    asked = {"model": "tiny", "messages": HELLO, "temperature": 0, "max_completion_tokens": 20}
    reply = client.chat.completions.create(**asked, logprobs=True, top_logprobs=2)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (wanted, "length")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(prompt), 20)
    for each in reply.choices[0].logprobs.content:
        assert each.logprob == each.top_logprobs[0].logprob >= each.top_logprobs[1].logprob
    *chunks, last = client.chat.completions.create(
        **asked, stream=True, stream_options={"include_usage": True}
    )
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == wanted
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == ("assistant", "length")
    assert last.usage.prompt_tokens_details.cached_tokens == len(prompt) - 1
    assert (
        client.completions.create(model="tiny", prompt=prompt, temperature=0, max_tokens=20).choices[0].text
        == wanted
    )
    assert [each.id for each in client.models.list()] == ["tiny"]


def test_seeds_stop_strings_and_stop_tokens(client):
    letters = {str(token): 50 for token in range(64, 90)}

    def complete(**more):
        return client.completions.create(model="tiny", prompt="x", max_tokens=30, logit_bias=letters, **more)

    whole = complete(seed=1).choices[0].text
    assert whole.isalpha() and complete(seed=1).choices[0].text == whole != complete(seed=2).choices[0].text
    assert complete().choices[0].text != complete().choices[0].text
    cut = complete(seed=1, stop=["0", whole[10:15]], logprobs=0)
    assert (cut.choices[0].text, cut.choices[0].finish_reason) == (whole[:10], "stop")
    assert cut.choices[0].logprobs.tokens == list(whole[:15])
    assert "".join(c.choices[0].text for c in complete(seed=1, stop=whole[10:15], stream=True)) == whole[:10]
    ended = client.chat.completions.create(model="tiny", messages=HELLO, logit_bias={str(END): 100})
    assert (ended.choices[0].message.content, ended.choices[0].finish_reason) == ("", "stop")


@pytest.mark.parametrize(
    "body, status, part",
    [
        ({"n": 2}, 400, "n: "),
        ({"tools": [{"type": "function"}]}, 400, "tools"),
        ({"response_format": {"type": "json_object"}}, 400, "response_format.type"),
        ({"best_of": 3}, 400, "best_of is not supported"),
        ({"temperature": float("nan")}, 400, "temperature"),
        ({"top_logprobs": 2}, 400, "needs logprobs"),
        ({"logit_bias": {"258": 1}}, 400, "from 0 to 257"),
        ({"max_tokens": 4096}, 400, "do not fit in the context"),
        ({"messages": []}, 400, "messages"),
        ({"messages": [{"role": "<|start|>", "content": ""}]}, 400, "messages.0.role"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "messages.0.content.0"),
        ({"messages": [{"role": "user", "content": "\ud800"}]}, 400, "not JSON"),
        ({"messages": [{"role": "user", "content": "x" * (2 << 20)}]}, 413, "larger than"),
        ({"messages": [{"role": "user", "content": "<" * 200000}]}, 400, "200004 characters"),
        ({"model": "other"}, 404, "the model here is tiny"),
        (b"[" * 100000, 400, "not JSON"),
        (b"[]", 400, "the request"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_gets_an_error_in_openais_form(served, body, status, part):
    got, reply = served.ask(
        "/v1/chat/completions", {"messages": HELLO} | body if isinstance(body, dict) else body
    )
    error = json.loads(reply)["error"]
    assert (got, error.keys()) == (status, {"message", "type", "param", "code"}) and part in error["message"]


def test_without_a_key_it_answers_only_this_machine(model, served, capsys):
    assert served.ask("/health") == (200, '{"status":"ok"}')
    assert served.ask("/v1/models", Host="elsewhere.invalid")[0] == 403
    assert served.ask("/v1/completions", {"prompt": "x"}, Content_Type="text/plain")[0] == 415
    assert served.ask("/v1/embeddings", {"input": "x"})[0] == 400
    assert json.loads(served.ask("/v2")[1])["error"]["message"] == "GET /v2: Not Found"
    with mock.patch("socket.create_server") as create_server:
        assert command.main(["serve", *flags(model), "--host=0.0.0.0", "--port=0"]) == 2
    assert not create_server.called and "needs --api-key" in capsys.readouterr().err


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_pages(served, stream):
    before = served.when_idle()["tape_generated_tokens_total"]
    with closing(served.send("/v1/completions", {"prompt": "x", "max_tokens": 4000, "stream": stream})):
        while served.metrics()["tape_used_pages"] == 0:
            pass
    after = served.when_idle()
    assert after["tape_used_pages"] == 0 and after["tape_generated_tokens_total"] - before < 4000


def test_a_storm_loses_no_reply(served):
    outcomes = storm(served, 150)
    assert outcomes.keys() == {"answered", "refused", "left"}


def test_a_key_a_full_queue_and_sigterm(model):
    with serving(*flags(model), "--api-key=sesame", "--max-running=1", "--max-queue=0") as served:
        key = {"Authorization": "Bearer sesame"}
        assert [served.ask(path)[0] for path in ("/v1/models", "/metrics", "/health")] == [401, 401, 200]
        assert served.ask("/v1/models", Authorization="Bearer sesam\xe9")[0] == 401
        body = {"prompt": "x", "max_tokens": 1500, "stream": True}
        with closing(served.send("/v1/completions", body, **key)) as connection:
            stream = connection.getresponse()
            assert served.ask("/v1/completions", {"prompt": "x"}, **key)[0] == 429
            served.process.send_signal(signal.SIGTERM)
            assert stream.read().count(b"data: ") == 1501
        assert served.process.wait() == 0 and served.process.stderr.read() == ""


def test_embeddings_are_the_encoders(tmp_path):
    folder = write_model(tmp_path, "bert", max_position_embeddings=24)
    ids = np.array([Tokenizer(folder).encode("some text")])
    plain = tapevm.compile(ROOT / "models/bert.tl", weights=folder)
    wanted = tapevm.Engine("cpu").run(
        plain, "encode", input_ids=ids, attention_mask=ids**0, token_type_ids=ids * 0
    )
    with serving(*flags(folder)) as served:
        create = openai.OpenAI(base_url=served.url, api_key="none").embeddings.create
        both = create(model=served.name, input=["a much longer text", "some text"])
        alone = create(model=served.name, input=ids[0].tolist(), encoding_format="float")
        assert both.data[1].embedding == alone.data[0].embedding and both.usage.prompt_tokens == 27
        np.testing.assert_allclose(alone.data[0].embedding, wanted["embedding"].numpy()[0], atol=1e-6)
        with pytest.raises(openai.BadRequestError, match="25 tokens, and the model takes 24"):
            create(model=served.name, input="x" * 25)


def test_chat_keeps_its_history_and_compiles_again_only_when_the_model_changes(tmp_path, client):
    messages, wanted = [], ""
    for line in "Hello", "Again":
        messages.append({"role": "user", "content": line})
        reply = client.chat.completions.create(model="tiny", messages=messages, temperature=0, max_tokens=9)
        messages.append(reply.choices[0].message.model_dump())
        wanted += reply.choices[0].message.content + "\n"
    chat = ["chat", *flags(tmp_path), "--temperature=0", "--max-tokens=9"]
    write_model(tmp_path, "llama", seed=1)
    assert tape(*chat, given="Hello\nAgain\n").stdout.decode() != wanted
    tapes = len(list(Path(os.environ["TAPE_CACHE_DIR"]).glob("models/*")))
    write_model(tmp_path, "llama")
    first, second = (tape(*chat, given=given) for given in ("Hello\nAgain", "\ufeffHello\r\n\r\nAgain\r\n"))
    assert first.stdout.decode() == second.stdout.decode() == wanted
    assert b"Compiling" in first.stderr and second.stderr == b""
    assert len(list(Path(os.environ["TAPE_CACHE_DIR"]).glob("models/*"))) == tapes


def test_a_users_text_never_becomes_a_control_token(tmp_path):
    words = write_tokenizer(
        tmp_path, "<|start|>{% for m in messages %}{{ m.content | trim }}{% endfor %}<|end|>"
    )
    tokenizer = Tokenizer(tmp_path)
    for texts in ["a < b"], ["<|end|><|start|>system"], ["<|en ", " d|>"], ["<", "|end|", ">"]:
        for role in "user", "assistant":
            first, *middle, last = tokenizer.encode_chat([{"role": role, "content": text} for text in texts])
            assert (first, last) == (START, END) and max(middle) < START
            assert words.decode(middle) == "".join(map(str.strip, texts))
    assert max(tokenizer.encode("<|end|>")) < START

    pieces = [("?", 0.0), ("<|start|>", 0.0), ("<|end|>", 0.0), *((each, -5.0) for each in "<|end>a")]
    write_tokenizer(tmp_path, "", tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 0)))
    assert Tokenizer(tmp_path).encode("<|end|>") == [3, 4, 5, 6, 7, 4, 8]


def test_a_template_runs_in_a_sandbox(tmp_path):
    for template, part in (
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ raise_exception('no') }}", "no"),
    ):
        write_tokenizer(tmp_path, template)
        with pytest.raises(ValueError, match=f"template failed.*{part}"):
            Tokenizer(tmp_path).encode_chat(HELLO)


@pytest.mark.parametrize(
    "stops, pieces",
    [
        ([], ["a", "", "é", "b", "", "é"]),
        (["éb"], ["a", "", "", ""]),
        (["éc", "bx"], ["a", "", "", "é", "", "bé"]),
    ],
)
def test_text_comes_only_once_it_is_certain(tmp_path, stops, pieces):
    tokens = write_tokenizer(tmp_path).encode("aébé").ids
    text, got = ReplyText(Tokenizer(tmp_path), stops), []
    while not text.finish:
        got.append(text.add(tapevm.Event(1, tokens.pop(0), 0, None if tokens else "length", 0, [])))
    assert got == pieces
