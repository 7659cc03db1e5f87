/* Splits PTX into tokens, and reads them one at a time. */
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ptx/parser.h"

static size_t token_length(const char *text) {
    if (*text == '"')
        return 1 + strcspn(text + 1, "\"\n") + (text[1 + strcspn(text + 1, "\"\n")] == '"');
    const char *end = text;
    for (;; end++) {
        if (end[0] == ':' && end[1] == ':')
            end++;
        else if (!isalnum((unsigned char)*end) && *end != '_' && *end != '.' && *end != '%' && *end != '$')
            break;
    }
    return end > text ? (size_t)(end - text) : 1;
}

static bool starts_with_word(const char *text, const char *word) {
    return strncmp(text, word, strlen(word)) == 0 && isspace((unsigned char)text[strlen(word)]);
}

/* Debug information ends with its line, as a comment does. */
static bool is_ignored_line(const char *text) {
    return (text[0] == '/' && text[1] == '/') ||
           (text[0] == '.' && (starts_with_word(text, ".loc") || starts_with_word(text, ".file")));
}

void sim_tokenize(sim_parser *p, const char *ptx) {
    char *name = p->program->names = sim_allocate(2 * strlen(ptx));
    int line = 1;
    while (*ptx) {
        if (isspace((unsigned char)*ptx)) {
            line += *ptx++ == '\n';
        } else if (is_ignored_line(ptx)) {
            ptx += strcspn(ptx, "\n");
        } else if (ptx[0] == '/' && ptx[1] == '*' && strstr(ptx + 2, "*/")) {
            for (const char *end = strstr(ptx + 2, "*/") + 2; ptx < end; ptx++)
                line += *ptx == '\n';
        } else {
            const size_t length = token_length(ptx);
            SIM_APPEND(p->tokens) = (sim_token){memcpy(name, ptx, length), line};
            name += length + 1;
            ptx += length;
        }
    }
    SIM_APPEND(p->tokens) = (sim_token){"", line};
    p->at = p->tokens.items;
}

void sim_refuse(sim_parser *p, const char *format, ...) {
    char message[SIM_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    const int line = p->at[p->at > p->tokens.items ? -1 : 0].line;
    if (p->kernel)
        sim_report(p->refusal, "kernel %s, PTX line %d: %s", p->kernel->name, line, message);
    else
        sim_report(p->refusal, "PTX line %d: %s", line, message);
    longjmp(p->refused, 1);
}

bool sim_next_is(const sim_parser *p, const char *text) {
    return p->at->text[0] == text[0] && strcmp(p->at->text, text) == 0;
}

bool sim_accept(sim_parser *p, const char *text) {
    const bool found = sim_next_is(p, text);
    p->at += found;
    return found;
}

void sim_expect(sim_parser *p, const char *text) {
    if (!sim_accept(p, text))
        sim_refuse(p, "expected `%s`, but found `%s`", text, p->at->text);
}

const char *sim_take(sim_parser *p) {
    if (sim_next_is(p, ""))
        sim_refuse(p, "the text ends too soon");
    return p->at++->text;
}

bool sim_next_is_number(const sim_parser *p) { return sim_next_is(p, "-") || isdigit((unsigned char)*p->at->text); }

static uint64_t float_bits(double x, int bytes) {
    const union {
        double x;
        uint64_t bits;
    } wide = {x};
    const union {
        float x;
        uint32_t bits;
    } narrow = {(float)x};
    return bytes == 8 ? wide.bits : narrow.bits;
}

uint64_t sim_take_number(sim_parser *p, int bytes) {
    const bool is_negative = sim_accept(p, "-");
    const char *text = sim_take(p);
    const int prefix = text[0] == '0' ? tolower((unsigned char)text[1]) : 0;
    char *end;
    uint64_t bits;
    if (prefix == 'f' || prefix == 'd') {
        if ((prefix == 'd') != (bytes == 8))
            sim_refuse(p, "%s is no constant of %d bytes", text, bytes);
        bits = strtoull(text + 2, &end, 16) ^ (is_negative ? float_bits(-0.0, bytes) : 0);
    } else if (strchr(text, '.')) {
        bits = float_bits(strtod(text, &end) * (is_negative ? -1 : 1), bytes);
    } else {
        bits = strtoull(text, &end, 0) * (is_negative ? UINT64_MAX : 1);
        end += *end == 'U';
    }
    if (*end)
        sim_refuse(p, "expected a number, but found `%s`", text);
    return bits;
}

void sim_skip_group(sim_parser *p, const char *open, const char *close) {
    sim_expect(p, open);
    for (int depth = 1; depth; sim_take(p))
        depth += sim_next_is(p, open) - sim_next_is(p, close);
}
