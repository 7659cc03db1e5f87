/* The template language. tests/python/test_published_models.py compares whole templates with Transformers. */
#include <string.h>

#include "data/jinja/jinja.h"
#include "support/scratch.h"

/* The output, or else the error. */
static const char *rendered(scratch *s, const char *source) {
    json_t *variables = json_loads("{\"m\": [{\"role\": \"user\", \"content\": \" h\\u00e9 \"}, {\"role\": \"tool\"}], "
                                   "\"call\": {\"b\": [1, 0.1, 1e-5, 20.0, null, true], \"a\": \"\\\"\\n\\u001f\"}}",
                                   0, NULL);
    lehr_error error = {0};
    lehr_arena arena = {.error = &error};
    lehr_jinja jinja;
    lehr_jinja_output output;
    const bool is_parsed = lehr_parse_jinja(&jinja, &arena, "t.jinja", lehr_span_of(source));
    jinja.date = (struct tm){.tm_year = 125, .tm_mon = 1, .tm_mday = 3};
    const bool well = is_parsed && lehr_render_jinja(&jinja, variables, &arena, &output);
    const char *text = lehr_format(&s->arena, "%s", error.message);
    if (well)
        text = lehr_format(&s->arena, "%.*s", (int)output.text.size, output.text.bytes);
    lehr_arena_release(&arena);
    json_decref(variables);
    return text;
}

static void templates_mean_what_they_do_in_jinja(void **state) {
    static const char *const cases[][2] = {
        {"a\n  {% if true %}\n b {{ 1 }}\n  {# c #}\n{% endif %}\nd\n", "a\n b 1\nd"},
        {"a \n{%- if true -%}\n b \n{{- 1 -}} \n{%+ endif +%}\n {% if true %}\r\nc\r\n{% endif %}", "ab1\nc\n"},
        {"{{ 'a' \"\\n\\u00e9\\q'\" }}|{{ none }}|{{ true }}|{{ missing }}|{{ {'k': {'j': 1}}['k'].j }}",
         "a\n\xc3\xa9\\q'|None|True||1"},
        {"{{ 1 + 2 * 3 - -7 // 2 }} {{ -7 % 3 }} {{ 1 ~ 2 * 2 }} {{ m|length - 1 }} {{ (1 > 2) != (2 >= 2) }}",
         "11 2 14 1 True"},
        {"{{ '' or 'b' }}{{ 'a' and 0 }}{{ not 1 == 2 }}{{ 'x' if false }}{{ 1 if false else 2 if true else 3 }}",
         "b0True2"},
        {"{{ 'oo' in 'foo' }}{{ 'role' not in m[0] }}{{ 'b' in ('a', 'b') }}{{ [1, [2]] == [true, [2]] }}",
         "TrueFalseTrueTrue"},
        {"{{ m[-1].role }}{{ m[5] }}{{ m[::-1][0]['role'] }}{{ m[0].content[1:-1] }}{{ m[0].content[2] }}{{ m.0.x }}",
         "tooltoolh\xc3\xa9\xc3\xa9"},
        {"{{ m[1].content is defined }}{{ none is not none }}{{ 'a' is string }}{{ m is mapping }}{{ 0 is false }}"
         "{{ strftime_now is defined }}",
         "FalseFalseTrueFalseFalseTrue"},
        {"{{ '<' + m[0].content | trim + '>' }}{{ 'xxaxx'.lstrip('x') }}{{ 'a,b,c'.split(',', 1)[-1] }}"
         "{{ 'aXa' | replace('a', 'bb') | capitalize }}{{ 'ab'.endswith('b') }}",
         "<h\xc3\xa9>axxb,cBbxbbTrue"},
        {"{{ x | default('d') }}{{ '' | default('e', true) }}{{ m[1].get('content', 'g') }}{{ call | join('+') }}"
         "{{ (m | selectattr('role', 'equalto', 'tool') | list | first).role }}{{ range(5, 0, -2) | join }}",
         "degb+atool531"},
        {"{{ call | tojson }}", "{\"b\": [1, 0.1, 1e-05, 20.0, null, true], \"a\": \"\\\"\\n\\u001f\"}"},
        {"{{ {'a': [1], 'b': {}} | tojson(indent=1) }}", "{\n \"a\": [\n  1\n ],\n \"b\": {}\n}"},
        {"{% for k, v in m[1].items() %}{{ k }}={{ v }}{% endfor %}{{ strftime_now('%d %b %Y') }}",
         "role=tool03 Feb 2025"},
        {"{% for i in range(9) if i % 2 %}{% if i == 3 %}{% continue %}{% elif i == 7 %}{% break %}{% else %}"
         "{{ i }}:{{ loop.index0 }}/{{ loop.length }} {% endif %}{% endfor %}",
         "1:0/4 5:2/4 "},
        {"{% set x = 0 %}{% set ns = namespace(n=0) %}{% for i in m %}{{ x }}{% set x = 5 %}"
         "{% set ns.n = ns.n + x %}{% endfor %}{{ x }} {{ ns.n }}",
         "000 10"},
        {"{% if false %}{{ m | wordwrap(3) }}{% endif %}{% generation %}a{% endgeneration %}", "a"},
    };
    for (int c = 0; c < LEHR_LENGTH(cases); c++)
        assert_string_equal(rendered(*state, cases[c][0]), cases[c][1]);
}

static void all_else_is_refused_by_name_and_line(void **state) {
    static const char *const cases[][2] = {
        {"a\n\n{% macro f() %}{% endmacro %}", "line 3 of the chat template in t.jinja: lehr does not implement the "
                                               "statement macro"},
        {"\n{{ m | wordwrap }}", "line 2 of the chat template in t.jinja: lehr does not implement the filter wordwrap"},
        {"{{ 'a'.zfill(2) }}", "the method zfill"},
        {"{{ m | tojson(sort_keys=true) }}", "the argument sort_keys"},
        {"{{ 1 < 2 < 3 }}", "expects }} at \"< 3"},
        {"{% for x in m %}", "expects endfor"},
        {"{% endif %}", "expects the end of the template"},
        {"{{ 'a }}", "the end of a string"},
        {"{{ 'a' + m[1].content }}", "needs a string here, and has an undefined value"},
        {"{{ m }}", "needs a string here, and has a list"},
        {"{{ missing.x }}", "has an undefined value"},
        {"{{ 9223372036854775807 + 1 }}", "too large"},
        {"{{ raise_exception('No ' ~ m[1].role) }}", "it says \"No tool\""},
        {"{% break %}", "outside of any loop"},
    };
    for (int c = 0; c < LEHR_LENGTH(cases); c++)
        assert_contains(rendered(*state, cases[c][0]), cases[c][1]);
}

static void a_template_cannot_take_all_time_memory_or_stack(void **state) {
    scratch *s = *state;
    assert_contains(rendered(s, "{{ range(999999999999) | length }}"), "far more work");
    assert_contains(rendered(s, "{% set n = namespace(s='a') %}{% for i in range(99) %}{% set n.s = n.s + n.s %}"
                                "{% endfor %}"),
                    "far more work");
    assert_contains(rendered(s, "{% set n = namespace(l=[]) %}{% for i in range(999) %}{% set n.l = [n.l] %}"
                                "{% endfor %}{{ n.l | tojson }}"),
                    "nested past the limit");
    const char *const repeated[][3] = {{"{{ ", "(", ""}, {"{{ 1", "+1", " }}"}, {"", "{% if 1 %}", ""}};
    for (int c = 0; c < LEHR_LENGTH(repeated); c++) {
        lehr_text source = {.arena = &s->arena};
        for (int i = 0; i < 50000; i++)
            lehr_append(&source, "%s", repeated[c][i > 0]);
        lehr_append(&source, "%s", repeated[c][2]);
        assert_contains(rendered(s, lehr_string(&source)), "nested past the limit");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(templates_mean_what_they_do_in_jinja),
        scratch_test(all_else_is_refused_by_name_and_line),
        scratch_test(a_template_cannot_take_all_time_memory_or_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
