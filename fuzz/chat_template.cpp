#include "formats/chat/chat_template.hpp"

#include "formats/json.hpp"
#include "harness.hpp"

namespace stoker::fuzz {

std::vector<std::string> seeds() {
  return {
      "{{ bos_token }}{% for m in messages if m.role != 'tool' %}\n  {{- m['role'] | upper }}: "
      "{{ m.content | trim }}{% if not loop.last %}\\n{% elif 0 %}{% else %}.{% endif -%}\n"
      "{% endfor %}{# note #}{{ 'go' if add_generation_prompt else raise_exception('no') }}",
      "{% set s = namespace(a=[1, 2], b='x') %}{% for i in range(1, 9, 2) %}"
      "{% set s.a = s.a + [i * 2 // 3 % 2 - 1] %}{% set s.b = s.b ~ s.b %}{% endfor %}"
      "{{ s.a[::-1] | join(', ') }}{{ s.b[1:-1] | length }}{{ 3 in s.a and s.a == (1, 2) }}",
      "{% for k, v in {'a': 1, 'b': none}.items() %}{{ v | default('d', true) }}{% endfor %}"
      "{{ (messages | selectattr('role', 'equalto', 'user') | list | first).get('content') }}"
      "{{ \"a\\u00e9,b\".split(',') | last | replace('b', 'c') | capitalize }}"
      "{{ ' a'.lstrip().startswith('a') or x is not defined }}{{ strftime_now('%Y') }}"};
}

void parse(std::string_view input) {
  static const formats::Setting messages = formats::parse_json(
      R"([{"role": "system", "content": " Be brief. "}, {"role": "user", "content": "\u00e9?"}])",
      "messages");
  const formats::ChatTemplate chat{std::string(input), {{"bos_token", "<s>"}}};
  static_cast<void>(chat.render(messages.list()));
}

}  // namespace stoker::fuzz
