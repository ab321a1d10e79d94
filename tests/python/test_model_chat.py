"""Chat templates in the common formats, against transformers."""

import pytest
import transformers

import checkpoints
import stoker
from tokenizer_styles import STYLES

CHATML = r"""
{%- if messages[0].role != 'system' %}
    {{- '<|im_start|>system\nYou are brief.<|im_end|>\n' }}
{%- endif %}
{%- if tools %}{{ tools | tojson(indent=2) }}{% endif %}
{%- set state = namespace(last_question=-1) %}
{%- for turn in messages[::-1] if turn.role == 'user' %}
    {%- if loop.first %}{% set state.last_question = loop.length %}{% endif %}
{%- endfor %}
{%- for turn in messages %}
    {%- set said = turn.content.split('</think>')[-1].lstrip('\n') %}
    {{- '<|im_start|>' ~ turn.role ~ '\n' + said + '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant {{ state.last_question }}
{% endif %}
"""
LLAMA2 = (
    "{% set has_system = messages[0]['role'] == 'system' %}"
    "{% for turn in (messages[1:] if has_system else messages) %}"
    "{% if (turn['role'] == 'user') != (loop.index0 % 2 == 0) %}"
    "{{ raise_exception('the roles must take turns') }}{% endif %}"
    "{% if turn['role'] == 'assistant' %}{{ ' ' + turn['content'].strip() + ' ' + eos_token }}"
    "{% elif loop.first and has_system %}{{ bos_token + '[INST] <<SYS>>\\n' +"
    " messages[0]['content'] + '\\n<</SYS>>\\n\\n' + turn['content'].strip() + ' [/INST]' }}"
    "{% else %}{{ bos_token }}[INST] {{ turn['content'] | trim }} [/INST]{% endif %}{% endfor %}"
)
LLAMA3 = r"""{{- bos_token }}
{#- The year comes from the clock. #}
{%- if strftime_now is defined and not year is defined %}
    {%- set year = strftime_now("%Y") %}
{%- endif %}
{%- for turn in messages %}
    {{- '<|start_header_id|>' + turn['role'] + '<|end_header_id|>\n\n' -}}
    {{ 'Year: ' + year + '\n' if loop.first and tools is none }}
    {{- turn['content'] | trim + '<|eot_id|>' }}
{%- endfor %}
{{- '<|start_header_id|>assistant<|end_header_id|>\n\n' }}
"""
MISTRAL = """{{ bos_token -}}
{% set rules = messages | selectattr("role", "equalto", "system") | list %}
{% for turn in messages if turn["role"] not in ["system", "tool"] %}
    {% if turn["role"] == "user" %}
[INST] {% if loop.last and rules | length > 0 %}{{ rules[0]["content"] }}

{% endif %}{{ turn["content"] }}[/INST]
    {%- else %} {{ turn["content"] + eos_token }}{% endif %}
{% endfor %}"""
ZEPHYR = """{% for turn in messages %}
{{ '<|' + turn['role'] + '|>
' + turn['content'] + eos_token }}
{% if loop.last and add_generation_prompt %}
{{ '<|assistant|>' }}
{% endif %}
{% endfor %}"""
TEMPLATES = {
    "chatml": CHATML,
    "llama2": LLAMA2,
    "llama3": LLAMA3,
    "mistral": MISTRAL,
    "zephyr": ZEPHYR,
}

QUESTION = [{"role": "user", "content": " Why is the sky blue? 🙂\n"}]
DIALOGUE = [
    {"role": "system", "content": "Answer in {{ verse }}."},
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": "<think>Hm.</think>\n\nПривет "},
    *QUESTION,
]


@pytest.fixture
def save(tmp_path):
    def with_template(template, **options):
        checkpoints.save(tmp_path)
        reference = transformers.PreTrainedTokenizerFast(
            tokenizer_object=STYLES["mistral"](),
            bos_token="<s>",
            eos_token="</s>",
            chat_template=template,
        )
        reference.save_pretrained(tmp_path, **options)
        return stoker.Model(tmp_path), reference

    return with_template


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("own_file", [True, False])
def test_the_prompt_is_that_of_transformers(save, name, own_file):
    model, reference = save(TEMPLATES[name], save_jinja_files=own_file)
    for messages in [QUESTION, DIALOGUE]:
        expected = reference.apply_chat_template(messages, add_generation_prompt=True)
        assert model.encode_chat(messages) == expected["input_ids"]


def test_a_template_can_refuse_a_conversation(save):
    model, _ = save(LLAMA2)
    with pytest.raises(stoker.Error, match="the roles must take turns"):
        model.encode_chat(QUESTION * 2)


def test_an_unsupported_template_is_reported_only_when_it_is_used(save):
    model, reference = save("{% macro turn() %}{% endmacro %}")
    assert model.encode("Hello") == reference.encode("Hello")
    with pytest.raises(stoker.Error, match=r"chat template is not supported.*'macro'"):
        model.encode_chat(QUESTION)


def test_a_model_without_a_template_says_so(save):
    model, _ = save(None)
    with pytest.raises(stoker.Error, match="has no chat template"):
        model.encode_chat(QUESTION)
