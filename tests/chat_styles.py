"""Chat templates written for these tests. Each uses the constructs and the layout of one family's."""

SMOLLM2 = (
    "{% for turn in messages %}{% if loop.first and messages[0]['role'] != 'system' %}"
    "{{ '<|im_start|>system\nYou look after a small library.<|im_end|>\n' }}{% endif %}"
    "{{'<|im_start|>' + turn['role'] + '\n' + turn['content'] + '<|im_end|>' + '\n'}}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)

BITNET = (
    "{% set turns = messages %}{% for turn in turns %}"
    "{% set line = turn['role'] | capitalize + ' says: '+ turn['content'] | trim + eos_token %}"
    "{% if loop.index0 == 0 %}{% set line = bos_token + line %}{% endif %}{{ line }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'Assistant says: ' }}{% endif %}"
)

LLAMA3 = r"""{{- bos_token }}
{%- if not today is defined %}
    {%- set today = strftime_now("%Y") if strftime_now is defined else "some day" %}
{%- endif %}
{#- The system message moves into the opening. #}
{%- set opening = "" %}
{%- if messages[0]['role'] == 'system' %}
    {%- set opening = messages[0]['content']|trim %}
    {%- set messages = messages[1:] %}
{%- endif %}
{{- "<|head|>system<|body|>\n\nYear: " + today + "\n" }}
{%- if kit is defined %}
    {{- "Kit: " + kit | reject('equalto', 'shell') | join(", ") + "\n" }}
{%- endif %}
{%- if tools is not none %}
    {%- if messages | length == 0 %}
        {{- raise_exception("Tools need a question!") }}
    {%- endif %}
    {%- for tool in tools %}
        {{- tool | tojson(indent=4) }}
        {{- "\n\n" }}
    {%- endfor %}
{%- endif %}
{{- opening + eos_token }}
{%- for turn in messages %}
    {%- if 'tool_calls' in turn %}
        {%- set call = turn.tool_calls[0].function %}
        {{- '<|head|>assistant<|body|>' + call.name + ".run(" -}}
        {%- for name, value in call.arguments | items %}
            {{- name + '=' + value | tojson }}
            {%- if not loop.last %}{{ ", " }}{% endif %}
        {%- endfor %}
        {{- ")" + eos_token }}
    {%- elif turn.role == "tool" and (turn.content is mapping or turn.content is iterable) %}
        {{- "<|head|>result<|body|>" + turn.content | tojson + eos_token }}
    {%- else %}
        {{- '<|head|>' + turn['role'] + '<|body|>\n\n'+ turn['content'] | trim + eos_token }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|head|>assistant<|body|>\n\n' }}
{%- endif %}
"""

QWEN_OPENING = r"""{%- set has_system = messages[0]['role'] == 'system' %}
{{- '<|im_start|>system\n' + (messages[0].content if has_system else 'You mend bicycles.') }}
{%- if tools %}
    {{- "\n\nCall these as {\"name\": ..., \"arguments\": ...}:" }}
    {%- for tool in tools %}
        {{- "\n" }}
        {{- tool | tojson }}
    {%- endfor %}
{%- endif %}
{{- '<|im_end|>\n' }}
"""

QWEN_CALLS = r"""
        {%- for call in turn.tool_calls %}
            {%- if call.function is defined %}
                {%- set call = call.function %}
            {%- endif %}
            {{- '\n<call>{"name": "' + call.name + '", "arguments": ' }}
            {{- call.arguments if call.arguments is string else call.arguments | tojson }}
            {{- '}</call>' }}
        {%- endfor %}
        {{- '<|im_end|>\n' }}
    {%- elif turn.role == "tool" %}
        {%- if (loop.index0 == 0) or (messages[loop.index0 - 1].role != "tool") %}
            {{- '<|im_start|>user' }}
        {%- endif %}
        {{- '\n<result>' + turn.content + '</result>' }}
        {%- if loop.last or (messages[loop.index0 + 1].role != "tool") %}
            {{- '<|im_end|>\n' }}
        {%- endif %}
    {%- elif not (loop.first and has_system) %}
        {{- '<|im_start|>' + turn.role + '\n' + turn.content + '<|im_end|>\n' }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' }}
{%- endif %}
"""

QWEN2_TURNS = r"""{%- for turn in messages %}
    {%- if turn.role == "assistant" %}
        {{- '<|im_start|>assistant' }}
        {%- if turn.content %}
            {{- '\n' + turn.content }}
        {%- endif %}"""

QWEN3_TURNS = r"""{%- set state = namespace(seeking=true, question=messages|length - 1) %}
{%- for turn in messages[::-1] %}
    {%- if state.seeking and turn.role == "user"
           and not(turn.content.startswith('<result>') and turn.content.endswith('</result>')) %}
        {%- set state.seeking = false %}
        {%- set state.question = (messages|length - 1) - loop.index0 %}
    {%- endif %}
{%- endfor %}
{%- for turn in messages %}
    {%- if turn.role == "assistant" %}
        {%- set said = turn.content if turn.content is string else '' %}
        {%- set thought = turn.reasoning_content or '' %}
        {%- if '</think>' in said %}
            {%- set thought = said.split('</think>')[0].rstrip('\n').split('<think>')[-1].lstrip('\n') %}
            {%- set said = said.split('</think>')[-1].lstrip('\n') %}
        {%- endif %}
        {{- '<|im_start|>assistant\n' }}
        {%- if loop.index0 > state.question and thought %}
            {{- '<think>' + thought.strip('\n') + '</think>' }}
        {%- endif %}
        {{- said }}"""

QWEN3_ENDING = r"""{%- if enable_thinking is defined and enable_thinking is false %}
    {{- '<think></think>' }}
{%- endif %}"""

MISTRAL = r"""{%- set has_system = messages[0]["role"] == "system" %}
{%- set turns = messages[1:] if has_system else messages %}
{%- set questions = turns | selectattr("role", "equalto", "user") | list %}
{%- set spoken = namespace() %}
{%- set spoken.count = 0 %}
{%- for turn in turns | rejectattr("role", "equalto", "tool") | selectattr("tool_calls", "undefined") %}
    {%- if (turn["role"] == "user") != (spoken.count % 2 == 0) %}
        {{- raise_exception("The user and the assistant take turns.") }}
    {%- endif %}
    {%- set spoken.count = spoken.count + 1 %}
{%- endfor %}

{{- bos_token }}
{%- for turn in turns %}
    {%- if turn["role"] == "user" %}
        {%- if tools is not none and (turn == questions[-1]) %}
            {%- for tool in tools %}
                {%- for key, value in tool.function.items() if key != "return" %}
                    {{- '"' + key + '": ' + (value if value is string else value|tojson) }}
                    {{- ", " if not loop.last }}
                {%- endfor %}
            {%- endfor %}
        {%- endif %}
        {{- "[ASK] " + (messages[0].content + "\n\n" if loop.last and has_system else "") }}
        {{- turn["content"] + "[/ASK]" }}
    {%- elif turn.tool_calls is defined and turn.tool_calls is not none %}
        {%- for call in turn.tool_calls %}
            {%- if not call.id is defined or call.id|length != 9 %}
                {{- raise_exception("An id has nine characters.") }}
            {%- endif %}
            {%- set json = call.function|tojson %}
            {{- json[:-1] + ', "id": "' + call.id + '"}' }}
        {%- endfor %}
    {%- elif turn["role"] == "tool" %}
        {{- "[GOT] " + (turn.content.content if turn.content.content is defined else turn.content)|string }}
    {%- else %}
        {{- " " + turn["content"]|trim + eos_token}}
    {%- endif %}
{%- endfor %}
"""

# What other families use: recursive macros, captured blocks, loop controls and the `generation` tag.
OTHERS = r"""{% macro type_of(schema, depth=0) -%}
  {% if schema.type == "object" %}
    {% for name, field in schema.properties | dictsort %}
{{ "  " * depth }}{{ name }}{{ "" if name in schema.get("required", []) else "?" }}:
{{ type_of(field, depth=depth + 1) | indent(2, first=true) }}
    {% endfor %}
  {% else %}
    {{- schema.enum | map("tojson") | join(" | ") or schema.type | default("any") | upper -}}
  {% endif %}
{%- endmacro %}
{% set preface | trim %}
  {% for tool in tools or [] %}
    {{ loop.index }}/{{ loop.length }} {{ "%s(%d)" | format(tool.function.name, loop.revindex0) }}
    {{ type_of(tool.function.parameters) }}
  {% else %}
    {% raw %}{{ no tools }}{% endraw %}
  {% endfor %}
{% endset %}
{{ bos_token ~ preface ~ missing }}
{% for turn in messages %}
  {% if not turn.content %}{% continue %}{% endif %}
  {% if loop.index > 20 %}{% break %}{% endif %}
  {%+ if loop.previtem and loop.previtem.role == turn.role %}again {% endif +%}
  {% generation %}{{ "{}: {text}".format(turn.role.title(), text=turn.content) }}{% endgeneration %}
  {% filter upper %}{{ loop.cycle("odd", "even") }}{% endfilter %} {{ turn }}
{% endfor %}
"""

STYLES = {
    "smollm2": SMOLLM2,
    "bitnet": BITNET,
    "llama3": LLAMA3,
    "qwen2": QWEN_OPENING + QWEN2_TURNS + QWEN_CALLS,
    "qwen3": QWEN_OPENING + QWEN3_TURNS + QWEN_CALLS + QWEN3_ENDING,
    "mistral": MISTRAL,
    "others": OTHERS,
}
