// What jinja2 itself says of a template is checked in tests/interop/test_chat_template.py.
#include <random>
#include <thread>

#include <fmt/core.h>

#include "support/errors.h"
#include "text/jinja/template.h"
#include "text/unicode.h"

namespace bitfold::test {
namespace {

using Cases = std::vector<std::pair<std::string, std::string>>;

std::string render(const std::string& source) {
  static const JsonView variables =
      JsonView::parse(R"({"word": " né ", "row": [3, 1, 2], "table": {"b": 1.0, "a": [null, true]}})", "");
  return jinja::Template(source, "t.jinja").render(variables.value()).text;
}

void expect_texts(const Cases& cases) {
  for (const auto& [source, text] : cases) EXPECT_EQ(render(source), text) << source;
}

void expect_failures(const Cases& cases) {
  for (const auto& failure : cases) {
    EXPECT_THAT([&] { render(failure.first); }, fails_with("t.jinja", failure.second))
        << failure.first.substr(0, 200);
  }
}

std::string times(size_t count, std::string_view part) {
  std::string text;
  for (size_t i = 0; i < count; ++i) text += part;
  return text;
}

/// Runs `body` for ever, with `n.v` starting as `start`.
std::string endlessly(std::string_view start, std::string_view body) {
  return fmt::format(
      "{{% set n = namespace(v={}) %}}{{% set r = range(100000) %}}"
      "{{% for i in r %}}{{% for j in r %}}{}{{% endfor %}}{{% endfor %}}",
      start, body);
}

TEST(Jinja, ControlsWhiteSpace) {
  expect_texts({{"  {% if true %}\n a\n  {% endif %}\nb\n", " a\nb"},
                {"a \n {{- 1 -}} \n b", "a1b"},
                {"  {%+ if true +%}\n{% endif %}", "  \n"},
                {"a {# note #}\r\n  {{ 1 }}\r\n\r\n", "a   1\n"},
                {"{% raw %}{{ a }}{% if %}{% endraw %}", "{{ a }}{% if %}"},
                {"{{ {'a': {'b': '}}'}}}} {", "{'a': {'b': '}}'}} {"}});
}

TEST(Jinja, CalculatesAndPrintsAsPythonDoes) {
  expect_texts(
      {{"{{ -7 // 2, -7 % 2, 7 / 2, 2 ** 10, 1e16, 0.1 + 0.2 }}",
        "(-4, 1, 3.5, 1024, 1e+16, 0.30000000000000004)"},
       {"{{ table }}|{{ table | tojson }}", R"({'b': 1.0, 'a': [None, True]}|{"b": 1.0, "a": [null, true]})"},
       {"{{ word[::-1] }}|{{ word | trim | upper }}|{{ word | length }}|{{ word[2] }}", " én |NÉ|4|é"},
       {"{{ 1 < 2 < 2 }} {{ '' or 'b' }} {{ nothing }}{{ row[7] is defined }}", "False b False"},
       {"{{ row | select('odd') | map('string') | join('+') }}", "3+1"},
       {"{{ 'yes' if [] | select }}", "yes"},
       {"{{ '<' + '<' | safe }}", "&lt;<"},
       {"{{ row[-9223372036854775807 - 1::9223372036854775807] }}", "[3]"},
       {"{{ (-9223372036854775807 - 1) % -1 }}", "0"},
       {"{{ range(9223372036854775806, 9223372036854775807, 5) | length }}", "1"},
       {"{{ '' * 9223372036854775807 }}{{ strftime_now('%Y') | length }}", "4"}});
}

TEST(Jinja, ScopesVariables) {
  expect_texts(
      {{"{% set a = 1 %}{% for i in row %}{% set a = a + i %}{{ a }}{% endfor %}{{ a }}", "4231"},
       {"{% set n = namespace(a=1) %}{% for i in row %}{% set n.a = n.a + i %}{% endfor %}{{ n.a }}", "7"},
       {"{% macro m(a, b=a) %}{{ a }}{{ b }}{{ i }}{% endmacro %}{% for i in [1] %}{{ m(i) }}{% endfor %}",
        "11"},
       {"{% for k, v in table.items() if k != 'b' %}{{ k }}{{ loop.length }}{% endfor %}", "a1"},
       {"{% for i in row %}{% if i == 1 %}{% break %}{% endif %}{{ i }}{% endfor %}", "3"},
       {"{% set a | upper %}x{% set b = 1 %}{% endset %}{{ a }}{{ b }}", "X"},
       {"{% set n = namespace() %}{% set n.me = [n] %}{{ n.me[0] == n }}", "True"}});
}

TEST(Jinja, UnpacksArguments) {
  expect_texts({{"{{ '{} {} {b} {c}'.format(0, *row[:1], c=2, **table) }}", "0 3 1.0 2"},
                {"{% macro m(a, b) %}{{ a, b }}{% endmacro %}{{ m(*'xy') }}{{ m(**table) }}",
                 "('x', 'y')([None, True], 1.0)"},
                {"{{ row | join(*['-']) }} {{ 6 is divisibleby(**{'num': 3}) }}", "3-1-2 True"}});
  expect_failures({{"{{ dict(a=1, **table) }}", "repeats the argument \"a\""},
                   {"{{ dict(**row) }}", "expected a dict"},
                   {"{{ dict(**{1: 2}) }}", "an argument's name"},
                   {"{{ range(*row, 1) }}", "expected a named argument"},
                   {"{{ dict(**table, c=1) }}", "expected \")\""}});
}

TEST(Jinja, UsesAGeneratorUp) {
  expect_texts(
      {{"{% set g = row | map('string') %}{{ g | join }}|{{ g | list }}", "312|[]"},
       {"{% set g = row | select %}{% for i in g %}a{% endfor %}{% for i in g %}b{% endfor %}", "aaa"}});
  expect_failures(
      {{"{% set g = row | select %}{% for i in g %}{% break %}{% endfor %}{{ g | list }}", "partly read"},
       {"{{ row | select | last }}", "but got a generator"}});
}

TEST(Jinja, KeepsTheMarkOfASafeString) {
  expect_texts({{"{{ (' a' | safe | trim | upper)[:1] * 2 + '<' }}", "AA&lt;"},
                {"{{ ('%s<' | safe) % '<' }} {{ ('{}' | safe).format('&') }}", "&lt;< &amp;"},
                {"{{ ('<' | safe).join(['>', '>' | safe]) }} {{ ('a b' | safe).split() }}",
                 "&gt;<> [Markup('a'), Markup('b')]"},
                {"{{ ('a' | safe) ~ '<' }} {{ 'a' | safe | replace('a', '<') + '<' }}", "a< <<"}});
}

TEST(Jinja, ChangesCaseAsPythonDoes) {
  expect_texts(
      {{"{{ 'ﬁn ß ᾳ' | upper }} {{ 'ﬁn ǆ'.title() }} {{ 'ßß' | capitalize }}", "FIN SS ΑΙ Fin ǅ Ssß"},
       {"{{ 'ΟΔΟΣ Σ ΑΣ.Α' | lower }} {{ 'ΑΣ'.title() }} {{ 'ΑΣ' | title }}", "οδος σ ασ.α Ας Ασ"},
       {"{{ 'ª' is lower }} {{ 'Aǅ' is upper }}", "True False"}});
}

TEST(Jinja, TracesWhatItWasGiven) {
  const JsonView variables = JsonView::parse(R"({"a": " x,y ", "d": {"k": "<\n"}, "f": "-%s-{}"})", "");
  const Cases cases = {{"'(' + a ~ ')'", "(« x,y »)"},
                       {"('(' + a) | replace('x', 'o') | trim | upper", "(« »O«,Y»"},
                       {"a.split(',') | reverse | join('+')", "«y »+« x»"},
                       {"'+'.join(a.strip() | list)", "«x»+«,»+«y»"},
                       {"(a + '.')[::-2] + a[1] * 2 + a[2:4]", ".«yxxx,y»"},
                       {"d | tojson", R"({"«k»": "«<\n»"})"},
                       {"d", R"({'«k»': '«<\n»'})"},
                       {"d.k | e | indent(1, true)", " «&lt;»\n"},
                       {"(f % 'p').format('q') + '%s.' % a", "«-»p«-»q« x,y »."},
                       {"strftime_now(a)", "« x,y »"}};
  for (const auto& [expression, marked] : cases) {
    const std::string source =
        "{% macro m() %}{{ " + expression + " }}{% endmacro %}{% set b %}{{ m() }}{% endset %}{{ b }}";
    auto [text, foreign] = jinja::Template(source, "t.jinja").render(variables.value());
    for (; !foreign.empty(); foreign.pop_back())
      text.insert(foreign.back().end, "»").insert(foreign.back().start, "«");
    EXPECT_EQ(text, marked) << expression;
  }
}

TEST(Jinja, NamesWhatIsUnsupportedWithItsLine) {
  expect_failures(
      {{"a\n\n{% include 'b' %}", "line 3: the tag \"include\" is not supported"},
       {"{# \n #}{{ 'a\n' }}{{ 1 | wordwrap }}", "line 3: the filter \"wordwrap\" is not supported"},
       {"{{ 1 is escaped }}", "the test \"escaped\" is not supported"},
       {"{{ row.append(1) }}", "the method \"append\" of a list is not supported"},
       {"{{ word.__class__.mro() }}", "\"__class__\" is undefined"},
       {"{{ lipsum() }}", "the function \"lipsum\" is not supported"},
       {"{% for a in row recursive %}{% endfor %}", "a recursive loop is not supported"},
       {"{% set g = row | select %}{{ g | first }}{{ g | first }}", "a generator that is partly read"},
       {"{{ 9223372036854775807 + 1 }}", "more than 64 bits"},
       {"{{ (-9223372036854775807 - 1) // -1 }}", "more than 64 bits"},
       {"{{ 1e300 | int }}", "more than 64 bits"},
       {R"({{ '\ud800' }})", "an escape that is no character"},
       {"{% set n = namespace() %}{% for i in [1] %}{% macro m() %}{% endmacro %}{% set n.m = m %}"
        "{% endfor %}{% for i in [1] %}{{ n.m() }}{% endfor %}",
        "after the block that defined it has ended"}});
  expect_texts({{"{% if false %}{{ 1 | wordwrap }}{% endif %}fine", "fine"}});
}

TEST(Jinja, ExplainsMistakes) {
  expect_failures({{"\n{{ raise_exception('No \x1b[2J!') }}",
                    R"(line 2: the template refuses these messages: "No \x1b[2J!")"},
                   {"{{ nothing.more }}", "\"nothing\" is undefined"},
                   {"{{ 'a' + none }}", "does not apply to a string and none"},
                   {"{{ 1 % 0 }}", "divides by zero"},
                   {"{% if true %}", "expected the tag \"endif\""},
                   {"{% endfor %}", "out of place"},
                   {"{% break %}", "outside a loop"},
                   {"{{ 'a }}", "the string never ends"},
                   {"{{ 1 2 }}", "expected \"}}\", but found an integer"},
                   {"caf\xE9", "not valid UTF-8 at byte 3"}});
}

TEST(Jinja, BoundsDepth) {
  expect_failures({{"{{" + times(50'000, "(") + "}}", "100 levels deep"},
                   {"{{" + times(50'000, "-") + "1}}", "100 levels deep"},
                   {"{{" + times(50'000, "not ") + "}}", "100 levels deep"},
                   {"{% set " + times(50'000, "(") + "%}", "100 levels deep"},
                   {times(10'000, "{% if 1 %}"), "100 levels deep"},
                   {"{{ a" + times(50'000, ".a") + "}}", "500 levels deep"},
                   {"{{ a" + times(40'000, " or a") + "}}", "500 levels deep"},
                   {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "500 levels deep"},
                   {"{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "500 levels deep"},
                   {endlessly("0", "{% set n.v = [n.v] %}"), "500 levels deep"},
                   {endlessly("[]", "{% set n.v = [n.v.count] %}"), "500 levels deep"}});
}

TEST(Jinja, BoundsTimeAndMemory) {
  const std::string doubled =
      "{% set n = namespace(a=0, b=0) %}{% for i in range(99) %}{% set n.a = [n.a, n.a] %}"
      "{% set n.b = [n.b, n.b] %}{% endfor %}";
  expect_failures({{times(250'001, "a"), "250,000 bytes"},
                   {"{{ range(10 ** 9) }}", "100,000 numbers"},
                   {endlessly("0", ""), "10,000,000 steps"},
                   {endlessly("'a' * 1000", "{{ n.v }}"), "writes more than 8,000,000 bytes"},
                   {endlessly("'a'", "{% set n.v = n.v + n.v %}"), "bytes of memory"},
                   {endlessly("0", "{% set n.v = namespace(v=n.v) %}"), "more than"},
                   {endlessly("'a' * 100000", "{{ n.v.find(n.v[50000:] + 'b') }}"), "steps"},
                   {"{{ ('a' * 99999).replace('', 'b' * 99999) }}", "bytes of memory"},
                   {"{{ [1] * 10 ** 15 }}", "bytes of memory"},
                   {doubled + "{{ n.a == n.b }}", "steps"},
                   {doubled + "{{ n.a | tojson }}", "steps"}});
}

TEST(Jinja, AffordsAPromptThatIsBuiltByAppending) {
  EXPECT_EQ(render("{% set n = namespace(text='') %}{% for i in range(1000) %}"
                   "{% set n.text = n.text + 'a' * 500 %}{% endfor %}{{ n.text | length }}"),
            "500000");
}

TEST(Jinja, GivesEachThreadItsOwnBudget) {
  const jinja::Template shared("{% for i in range(9999) %}{{ (i ~ 'a')[-1] }}{% endfor %}", "t.jinja");
  const JsonView none = JsonView::parse("{}", "");
  const auto work = [&] { EXPECT_EQ(shared.render(none.value()).text, times(9999, "a")); };
  const std::jthread other(work);
  work();
}

TEST(Jinja, DamagedTemplatesGiveTextOrAnError) {
  const std::string sound =
      "{% macro m(a, b='é\\n') %}{{ a[1:] ~ b * 2 }}{% endmacro %}{# c #}{% set n = namespace(v=1.5e1) %}\n"
      "{%- for k, v in table | dictsort if k %}{{ m(word.split('n')[0]) }}{{ v | tojson(indent=2) }}"
      "{% set n.v = -n.v // 3 %}{% else %}{% raw %}{% endraw %}{% endfor %}{{ '%s' % (row, ) is not none }}";
  ASSERT_NO_THROW(render(sound));
  std::mt19937 random(1);
  size_t rendered = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string source = sound;
    source.replace(random() % sound.size(), random() % 4,
                   sound.substr(random() % sound.size(), random() % 4));
    try {
      EXPECT_FALSE(find_invalid_utf8(render(source))) << source;
      ++rendered;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::StartsWith("t.jinja"));
    }
  }
  EXPECT_GT(rendered, 300U);
}

}  // namespace
}  // namespace bitfold::test
