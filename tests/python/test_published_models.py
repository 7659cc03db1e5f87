"""The lehr command against Transformers, PEFT and timm, on tiny random models in their own formats."""

import json
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from lehr._library import lib

peft = pytest.importorskip("peft")
timm = pytest.importorskip("timm")
tokenizers = pytest.importorskip("tokenizers")
transformers = pytest.importorskip("transformers", minversion="5")

SPECIAL = ["<s>", "</s>", "<|start|>", "<|header|>", "<|end|>"]
SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
CONFIGS = {
    "llama": {**SIZES, "num_key_value_heads": 2, "tie_word_embeddings": True},
    "qwen3": {**SIZES, "num_key_value_heads": 1, "head_dim": 6},
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "embd_pdrop": 0, "attn_pdrop": 0, "resid_pdrop": 0},
}
# In the manner of ChatML with a default system message, of Llama 3's, of Qwen 3's and of Llama 2's.
TEMPLATES = {
    "chatml": """{% for m in messages %}{% if loop.first and messages[0]['role'] != 'system' %}
{{- '<|start|>system\nBe kind<|end|>\n' }}{% endif %}{{ '<|start|>' + m['role'] + '\n' + m['content'] + '<|end|>\n' }}
{%- endfor %}{% if add_generation_prompt %}{{ '<|start|>assistant\n' }}{% endif %}""",
    "dated": """{{- bos_token }}
{%- if not day is defined %}
    {%- set day = strftime_now("%b %Y") if strftime_now is defined else "unknown" %}
{%- endif %}
{#- The system message goes first. #}
{%- if messages[0].role == 'system' %}
    {%- set system = messages[0].content|trim %}
    {%- set messages = messages[1:] %}
{%- endif %}
{{- "<|start|>system<|header|>\\n\\n" + day + "\\n" ~ system }}
{%- if tools is not none %}{% for tool in tools %}{{ tool | tojson(indent=4) }}{% endfor %}{% endif %}<|end|>
{%- for m in messages %}
    {{- '<|start|>' + m.role + '<|header|>\\n\\n' + m.content | trim + '<|end|>' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|start|>assistant<|header|>\\n\\n' }}
{%- endif %}
""",
    "thinking": """{%- set ns = namespace(searching=true, last=messages|length - 1) %}
{%- for m in messages[::-1] %}
    {%- if ns.searching and m.role == "user" and not(m.content.startswith('<') and m.content.endswith('>')) %}
        {%- set ns.searching = false %}
        {%- set ns.last = (messages|length - 1) - loop.index0 %}
    {%- endif %}
{%- endfor %}
{%- for m in messages %}
    {%- set content = m.content.split('</think>')[-1].lstrip('\\n') %}
    {%- if m.role == "assistant" and loop.index0 > ns.last %}
        {%- set content = '<think></think>\\n' + content %}
    {%- endif %}
    {{- '<|start|>' + m.role + '\\n' + content + '<|end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|start|>assistant\\n' }}{% endif %}""",
    "brackets": """{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}
{{- bos_token + '[INST] ' + m.content.strip() + ' [/INST]' }}{% else %}{{ ' ' + m.content + '<|end|>' }}{% endif %}
{%- endfor %}""",
}


def turns(*contents, first=()):
    roles = [*first, *["user", "assistant"] * len(contents)]
    return [{"role": role, "content": content} for role, content in zip(roles, contents, strict=False)]


CONVERSATIONS = [
    {"messages": turns("What is 12 + 30?", "It is 42.")},
    {"messages": turns(" Be brief. ", "Größe?", "Sehr groß 🙂 ", "And\n\nthen?\n", "The end", first=["system"])},
    {"messages": turns("Why?", "<think>so</think>\nBecause"), "tools": [{"name": "f", "in": {"x": 0.1, "y": []}}]},
]


@pytest.fixture
def lehr(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    command = Path(lib.path).with_name("lehr")

    def run(*words):
        result = subprocess.run([command, *map(str, words), "backend=eager"], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def write_recipe(**settings):
    rest = {"batch_size": 3, "max_duration": "3ba", "optimizer": {"name": "sgd", "lr": 0.5}, "out": "run"}
    Path("recipe.yaml").write_text(json.dumps({**rest, **settings}))


def shaken(model):
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model.eval()


def make_tokenizer(has_byte_fallback):
    """Of Llama 2's kind, or of GPT-2's."""
    pre, texts = tokenizers.pre_tokenizers, [json.dumps(CONVERSATIONS, ensure_ascii=False), "assistant user system"]
    made = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=has_byte_fallback))
    made.pre_tokenizer = pre.Metaspace(prepend_scheme="first") if has_byte_fallback else pre.ByteLevel(False)
    alphabet = [] if has_byte_fallback else pre.ByteLevel.alphabet()
    made.train_from_iterator(texts, tokenizers.trainers.BpeTrainer(vocab_size=300, initial_alphabet=alphabet))
    whole = json.loads(made.to_str())
    for byte in range(256 * has_byte_fallback):
        whole["model"]["vocab"][f"<0x{byte:02X}>"] = len(whole["model"]["vocab"])
    made = tokenizers.Tokenizer.from_str(json.dumps(whole))
    made.add_special_tokens(SPECIAL)
    made.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", None, [("<s>", made.token_to_id("<s>"))])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=made, bos_token="<s>", eos_token="</s>")


def publish_chat_model(kind, template, dtype=torch.float32, has_byte_fallback=False):
    tokenizer = make_tokenizer(has_byte_fallback)
    tokenizer.chat_template = TEMPLATES[template]
    tokenizer.save_pretrained("base")
    ends = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **ends, **CONFIGS[kind])
    shaken(transformers.AutoModelForCausalLM.from_config(config)).to(dtype).save_pretrained("base")
    Path("chat.jsonl").write_text("".join(json.dumps(each) + "\n" for each in CONVERSATIONS))
    return tokenizer


def load_language_model(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def encode(tokenizer, conversation, count=None, to_answer=False):
    messages, tools = conversation["messages"][:count], conversation.get("tools")
    return tokenizer.apply_chat_template(messages, tools=tools, add_generation_prompt=to_answer, return_dict=False)


def chat_loss(model, tokenizer):
    """Over each answer, from the end of its prompt to its end token."""
    losses = []
    for conversation in CONVERSATIONS:
        tokens = encode(tokenizer, conversation)
        each = F.cross_entropy(model(torch.tensor([tokens[:-1]])).logits[0], torch.tensor(tokens[1:]), reduction="none")
        for turn in (i for i, message in enumerate(conversation["messages"]) if message["role"] == "assistant"):
            start = len(encode(tokenizer, conversation, turn, to_answer=True))
            losses.append(each[start - 1 : tokens.index(tokenizer.convert_tokens_to_ids("<|end|>"), start)])
    return torch.cat(losses).mean()


@pytest.mark.parametrize(
    ("kind", "template", "has_byte_fallback"),
    [("llama", "chatml", False), ("gpt2", "dated", False), ("qwen3", "thinking", False), ("llama", "brackets", True)],
)
def test_chat_has_the_loss_and_the_answers_of_transformers(lehr, kind, template, has_byte_fallback):
    tokenizer = publish_chat_model(kind, template, torch.bfloat16, has_byte_fallback)
    model = load_language_model("base")
    write_recipe(model={"pretrained": "./base"}, data={"name": "chat", "path": "chat.jsonl", "eval_path": "chat.jsonl"})
    loss = json.loads(lehr("eval", "recipe.yaml", "--json"))["loss/eval"]
    assert loss == pytest.approx(chat_loss(model, tokenizer).item(), abs=1e-5)

    prompt = encode(tokenizer, CONVERSATIONS[0], 1, to_answer=True)
    whole = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=12)
    answer = json.loads(lehr("predict", "recipe.yaml", "What is 12 + 30?", "--json", "--tokens", 12))
    assert answer["tokens"] == whole[0, len(prompt) :].tolist()


@pytest.mark.parametrize(
    ("kind", "dtype", "settings"),
    [
        ("llama", torch.bfloat16, {"lora": {"rank": 3, "alpha": 5}}),
        ("gpt2", torch.float16, {"lora": {"targets": ["c_attn", "*.1.mlp"]}, "unfreeze": "*.ln_f"}),
    ],
)
def test_lora_follows_peft_and_both_its_results_load(lehr, kind, dtype, settings):
    tokenizer = publish_chat_model(kind, "chatml", dtype)
    data = {"name": "chat", "path": "chat.jsonl", "eval_fraction": 0}
    write_recipe(model={"pretrained": "./base", **settings}, data=data)
    lehr("train", "recipe.yaml", "optimizer.lr=0", "out=start")
    lehr("train", "recipe.yaml")

    reference = peft.PeftModel.from_pretrained(load_language_model("base"), "start/adapter", is_trainable=True)
    optimizer = torch.optim.SGD(reference.parameters(), 0.5)
    for line in Path("run/metrics.jsonl").read_text().splitlines():
        loss = chat_loss(reference, tokenizer)
        assert json.loads(line)["loss/train"] == pytest.approx(loss.item(), abs=1e-4)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    tokens = torch.tensor([encode(transformers.AutoTokenizer.from_pretrained("run"), CONVERSATIONS[1])])
    want = reference(tokens).logits
    assert (want - load_language_model("base")(tokens).logits).abs().max() > 0.1
    adapter = str(Path("run/adapter").resolve())  # PEFT would ask the Hub about a relative path
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(adapter, dtype=torch.float32)
    for model in (adapted, load_language_model("run")):
        torch.testing.assert_close(model(tokens).logits, want, atol=1e-4, rtol=0)


def write_images(height, width):
    """Of a size that needs no scaling, since a scaled pixel may differ from Pillow's by 1 of 255."""
    from PIL import Image

    for name in ("cats/a", "cats/b", "dogs/c"):
        Path(f"pets/{name}").parent.mkdir(parents=True, exist_ok=True)
        pixels = F.interpolate(torch.rand(1, 3, 3, 3), size=(height, width), mode="bilinear")[0].mul(255).byte()
        Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(f"pets/{name}.png")
    return Image.open("pets/cats/a.png")


def assert_predicts(lehr, source, logits):
    classes = json.loads(lehr("predict", source, "pets/cats/a.png", "--json", "--top", 2))["classes"]
    got = {each["class"]: each["probability"] for each in classes}
    torch.testing.assert_close(torch.tensor([got[0], got[1]]).log(), logits[0].log_softmax(0), atol=1e-4, rtol=0)


@pytest.mark.parametrize("crops", [False, True])
def test_a_vit_of_transformers_trains_with_lora_and_loads_there(lehr, crops):
    def logits(folder, adapter=None):
        model = transformers.AutoModelForImageClassification.from_pretrained("base" if adapter else folder)
        model = peft.PeftModel.from_pretrained(model, adapter) if adapter else model
        processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
        return model(**processor(image, return_tensors="pt")).logits

    image = write_images(14, 19) if crops else write_images(12, 12)
    config = transformers.ViTConfig(**SIZES, image_size=12, patch_size=4, id2label={0: "cats", 1: "dogs"})
    shaken(transformers.ViTForImageClassification(config)).save_pretrained("base")
    transformers.ViTImageProcessor(size={"height": 12, "width": 12}).save_pretrained("base")
    write_recipe(model={"pretrained": "./base", "lora": True}, data={"name": "images", "path": "pets"})
    if not crops:
        assert_predicts(lehr, "recipe.yaml", logits("base"))
    lehr("train", "recipe.yaml", "optimizer.lr=0.05", *["data.resize=14", "data.crop=12"] * crops)
    assert_predicts(lehr, "run", logits("run"))
    assert_predicts(lehr, "run", logits("run", "run/adapter"))


def test_a_vit_of_timm_gets_a_new_head_and_loads_there(lehr):
    def logits(folder):
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        return model(timm.data.create_transform(**timm.data.resolve_data_config(model=model))(image)[None])

    image = write_images(13, 18)
    sizes = {"img_size": 12, "patch_size": 4, "embed_dim": 12, "depth": 2, "mlp_ratio": 1.5, "qkv_bias": False}
    for classes in (2, 5):
        model = shaken(timm.create_model("vit_tiny_patch16_224", num_classes=classes, **sizes))
        model.pretrained_cfg.update(input_size=(3, 12, 12), custom_load=False)
        timm.models._hub.save_for_hf(model, f"base{classes}", model_args=sizes, safe_serialization=True)
    write_recipe(model={"pretrained": "./base2"}, data={"name": "images", "path": "pets"})
    assert_predicts(lehr, "recipe.yaml", logits("base2"))
    lehr("train", "recipe.yaml", "optimizer.lr=0.05", "model.pretrained=./base5")
    assert_predicts(lehr, "run", logits("run"))
