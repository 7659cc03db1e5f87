/* Recursive descent, straight over the source. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <utf8proc.h>

#include "data/jinja/syntax.h"

typedef lehr_jinja_node node;

typedef struct {
    lehr_jinja_run run;
    lehr_span source;
    const char *start, *at; /* in a copy that ends with a NUL */
    const char *counted;    /* how far the lines are counted */
    const node *root;
} parser;

static const lehr_span white_space = {0};

static void count_lines(parser *p) {
    for (; p->counted < p->at; p->counted++)
        p->run.line += *p->counted == '\n';
}

_Noreturn static void refuse(parser *p, const char *wanted) {
    count_lines(p);
    lehr_jinja_fail(&p->run, "lehr expects %s at \"%.20s\"; name another template with data.template", wanted, p->at);
}

static node *make(parser *p, lehr_jinja_syntax kind, node *first, node *second) {
    count_lines(p);
    node *n = LEHR_NEW(p->run.arena, node, 1);
    *n = (node){kind, p->run.line, .name = ""};
    if (first)
        LEHR_PUSH(p->run.arena, n->in, first);
    if (second)
        LEHR_PUSH(p->run.arena, n->in, second);
    return n;
}

static node *add(const parser *p, node *parent, node *child) {
    LEHR_PUSH(p->run.arena, parent->in, child);
    return parent;
}

static node *literal(parser *p, lehr_jinja_value value) {
    node *n = make(p, LEHR_JINJA_LITERAL, NULL, NULL);
    n->literal = value;
    return n;
}

static node *call(parser *p, const char *name, node *first, node *second) {
    node *n = make(p, LEHR_JINJA_CALL, first, second);
    n->name = name;
    return n;
}

/* Tokens. */

static bool is_in_name(char c) { return isalnum((unsigned char)c) || c == '_'; }
static bool starts_with(const char *text, const char *prefix) { return strncmp(text, prefix, strlen(prefix)) == 0; }

static char peek(parser *p) {
    while (isspace((unsigned char)*p->at))
        p->at++;
    return *p->at;
}

/* Whether the token comes next. The end of a tag is no operator. */
static bool sees(parser *p, const char *token) {
    const char next = peek(p);
    const char *after_sign = p->at + (next == '-' || next == '+');
    if (!starts_with(p->at, token) || starts_with(after_sign, "%}") || (next == '-' && starts_with(after_sign, "}}")))
        return false;
    return !is_in_name(*token) || !is_in_name(p->at[strlen(token)]);
}

static bool accept(parser *p, const char *token) {
    const bool is_next = sees(p, token);
    p->at += is_next ? strlen(token) : 0;
    return is_next;
}

static void expect(parser *p, const char *token) {
    if (!accept(p, token))
        refuse(p, token);
}

static const char *parse_name(parser *p, const char *prefix) {
    if (!is_in_name(peek(p)) || isdigit((unsigned char)*p->at))
        refuse(p, "a name");
    const char *start = p->at;
    while (is_in_name(*p->at))
        p->at++;
    return lehr_format(p->run.arena, "%s%.*s", prefix, (int)(p->at - start), start);
}

static void parse_code_point(parser *p, int digits, lehr_text *text) {
    const char *number = lehr_format(p->run.arena, "%.*s", digits, p->at);
    const long code = strtol(number, NULL, 16);
    if (strspn(number, "0123456789abcdefABCDEF") != (size_t)digits || code > INT32_MAX ||
        !utf8proc_codepoint_valid((utf8proc_int32_t)code))
        refuse(p, "the number of a character");
    utf8proc_uint8_t bytes[4];
    lehr_append_bytes(text, bytes, (size_t)utf8proc_encode_char((utf8proc_int32_t)code, bytes));
    p->at += digits;
}

/* After the backslash. One that starts no escape stays, as in Python. */
static void parse_escape(parser *p, lehr_text *text) {
    static const char letters[] = "abfnrtv\\'\"", meanings[] = "\a\b\f\n\r\t\v\\'\"";
    const char letter = *p->at, *found = letter ? strchr(letters, letter) : NULL;
    if (!letter || strchr("01234567N\n", letter))
        refuse(p, "another escape");
    const int digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    p->at += found || digits;
    if (digits)
        parse_code_point(p, digits, text);
    else
        lehr_append_bytes(text, found ? &meanings[found - letters] : "\\", 1);
}

/* Strings that follow one another are one. */
static node *parse_string(parser *p) {
    lehr_text text = {.arena = p->run.arena};
    while (peek(p) == '\'' || peek(p) == '"') {
        for (const char quote = *p->at++; *p->at != quote;)
            if (!*p->at)
                refuse(p, "the end of a string");
            else if (*p->at++ == '\\')
                parse_escape(p, &text);
            else
                lehr_append_bytes(&text, p->at - 1, 1);
        p->at++;
    }
    return literal(p, lehr_jinja_string(lehr_span_of_text(&text)));
}

static node *parse_integer(parser *p) {
    char *end;
    errno = 0;
    const int64_t number = strtoll(p->at, &end, 10);
    if (errno != 0 || (*end == '.' && isdigit((unsigned char)end[1])))
        refuse(p, "a whole number");
    p->at = end;
    return literal(p, lehr_jinja_integer(number));
}

/* Expressions. */

static node *parse_expression(parser *p);

static const char *parse_keyword(parser *p) {
    const char *end = p->at + strspn(p->at, " \t\n");
    const bool starts_name = is_in_name(*end) && !isdigit((unsigned char)*end);
    while (is_in_name(*end))
        end++;
    end += strspn(end, " \t\n");
    if (!starts_name || end[0] != '=' || end[1] == '=')
        return NULL;
    const char *keyword = parse_name(p, "");
    expect(p, "=");
    return keyword;
}

/* Adds expressions, with commas between them, up to the closing bracket. */
static node *parse_items(parser *p, node *parent, const char *close) {
    while (!accept(p, close)) {
        const char *keyword = parent->kind == LEHR_JINJA_CALL ? parse_keyword(p) : NULL;
        node *item = parse_expression(p);
        item->keyword = keyword;
        add(p, parent, item);
        if (parent->kind == LEHR_JINJA_NEW_MAPPING) {
            expect(p, ":");
            add(p, parent, parse_expression(p));
        }
        if (!sees(p, close))
            expect(p, ",");
    }
    return parent;
}

static node *parse_variable(parser *p) {
    node *n = make(p, LEHR_JINJA_VARIABLE, NULL, NULL);
    n->name = parse_name(p, "");
    return n;
}

/* A tuple is read as a list. */
static node *parse_parentheses(parser *p) {
    node *first = parse_expression(p);
    if (accept(p, ")"))
        return first;
    expect(p, ",");
    return parse_items(p, make(p, LEHR_JINJA_NEW_LIST, first, NULL), ")");
}

static node *parse_primary(parser *p) {
    if (peek(p) == '\'' || peek(p) == '"')
        return parse_string(p);
    if (isdigit((unsigned char)peek(p)))
        return parse_integer(p);
    if (accept(p, "("))
        return parse_parentheses(p);
    if (accept(p, "["))
        return parse_items(p, make(p, LEHR_JINJA_NEW_LIST, NULL, NULL), "]");
    if (accept(p, "{"))
        return parse_items(p, make(p, LEHR_JINJA_NEW_MAPPING, NULL, NULL), "}");
    if (accept(p, "true") || accept(p, "True"))
        return literal(p, lehr_jinja_boolean(true));
    if (accept(p, "false") || accept(p, "False"))
        return literal(p, lehr_jinja_boolean(false));
    if (accept(p, "none") || accept(p, "None"))
        return literal(p, (lehr_jinja_value){LEHR_JINJA_NONE});
    node *n = parse_variable(p);
    return accept(p, "(") ? parse_items(p, call(p, n->name, NULL, NULL), ")") : n;
}

static node *parse_bound(parser *p) {
    return sees(p, ":") || sees(p, "]") ? literal(p, (lehr_jinja_value){LEHR_JINJA_NONE}) : parse_expression(p);
}

static node *parse_subscript(parser *p, node *container) {
    node *n = make(p, LEHR_JINJA_ITEM, container, parse_bound(p));
    if (sees(p, ":"))
        n = call(p, "[:]", container, n->in.at[1]);
    while (accept(p, ":"))
        add(p, n, parse_bound(p));
    expect(p, "]");
    return n;
}

static node *parse_attribute(parser *p, node *container) {
    if (isdigit((unsigned char)peek(p)))
        return make(p, LEHR_JINJA_ITEM, container, parse_integer(p));
    const char *name = parse_name(p, ".");
    if (accept(p, "("))
        return parse_items(p, call(p, name, container, NULL), ")");
    return make(p, LEHR_JINJA_ITEM, container, literal(p, lehr_jinja_string(lehr_span_of(name + 1))));
}

static node *parse_postfix(parser *p) {
    for (node *n = parse_primary(p);;)
        if (accept(p, "."))
            n = parse_attribute(p, n);
        else if (accept(p, "["))
            n = parse_subscript(p, n);
        else
            return n;
}

static node *parse_test(parser *p, node *tested) {
    const bool is_negated = accept(p, "not");
    node *n = call(p, parse_name(p, "?"), tested, NULL);
    if (accept(p, "("))
        parse_items(p, n, ")");
    else if (peek(p) && strchr("'\"[0123456789", peek(p)))
        add(p, n, parse_postfix(p));
    return is_negated ? make(p, LEHR_JINJA_NOT, n, NULL) : n;
}

static node *parse_filter(parser *p, node *filtered) {
    node *n = call(p, parse_name(p, "|"), filtered, NULL);
    return accept(p, "(") ? parse_items(p, n, ")") : n;
}

static node *parse_unary(parser *p) {
    const bool is_negated = accept(p, "-");
    node *n = parse_postfix(p);
    if (is_negated)
        n = call(p, "-", literal(p, lehr_jinja_integer(0)), n);
    for (;;)
        if (accept(p, "|"))
            n = parse_filter(p, n);
        else if (accept(p, "is"))
            n = parse_test(p, n);
        else
            return n;
}

enum { MOST_OPERATORS = 8 };

/* NULL if none of them comes next. */
static const char *accept_any(parser *p, const char *const operators[MOST_OPERATORS]) {
    for (int i = 0; i < MOST_OPERATORS && operators[i]; i++)
        if (accept(p, operators[i]))
            return operators[i];
    return NULL;
}

static node *parse_arithmetic(parser *p, int level) {
    static const char *const levels[][MOST_OPERATORS] = {{"+", "-"}, {"~"}, {"*", "//", "%"}};
    if (level == LEHR_LENGTH(levels))
        return parse_unary(p);
    node *n = parse_arithmetic(p, level + 1);
    for (const char *name; (name = accept_any(p, levels[level]));)
        n = call(p, name, n, parse_arithmetic(p, level + 1));
    return n;
}

static node *parse_comparison(parser *p) {
    static const char *const operators[MOST_OPERATORS] = {"==", "!=", "<=", ">=", "<", ">", "in"};
    node *n = parse_arithmetic(p, 0);
    if (accept(p, "not")) {
        expect(p, "in");
        return make(p, LEHR_JINJA_NOT, call(p, "in", n, parse_arithmetic(p, 0)), NULL);
    }
    const char *name = accept_any(p, operators);
    return name ? call(p, name, n, parse_arithmetic(p, 0)) : n;
}

static node *parse_not(parser *p) {
    int negations = 0;
    while (accept(p, "not"))
        negations++;
    node *n = parse_comparison(p);
    for (; negations > 0; negations--)
        n = make(p, LEHR_JINJA_NOT, n, NULL);
    return n;
}

static node *parse_and(parser *p) {
    node *n = parse_not(p);
    while (accept(p, "and"))
        n = make(p, LEHR_JINJA_AND, n, parse_not(p));
    return n;
}

static node *parse_or(parser *p) {
    node *n = parse_and(p);
    while (accept(p, "or"))
        n = make(p, LEHR_JINJA_OR, n, parse_and(p));
    return n;
}

static node *parse_expression(parser *p) {
    lehr_jinja_descend(&p->run);
    node *n = parse_or(p);
    if (accept(p, "if")) {
        n = make(p, LEHR_JINJA_IF, parse_or(p), n);
        add(p, n, accept(p, "else") ? parse_expression(p) : literal(p, (lehr_jinja_value){0}));
    }
    p->run.depth--;
    return n;
}

/* Text, and the white space around tags. */

static void close_tag(parser *p, const char *close) {
    const char sign = peek(p) == '-' || peek(p) == '+' ? *p->at++ : '\0';
    if (!starts_with(p->at, close))
        refuse(p, close);
    p->at += strlen(close);
    if (sign == '-')
        p->at = lehr_strip_start(lehr_span_between(p->at, p->start + p->source.size), white_space).bytes;
    else if (!sign && *close != '}' && *p->at == '\n')
        p->at++;
}

/* A statement or a comment takes away the indentation before it. */
static lehr_span before_tag(const parser *p, lehr_span text, char kind, char sign) {
    if (sign == '-')
        return lehr_strip_end(text, white_space);
    const lehr_span unindented = lehr_strip_end(text, lehr_span_of(" \t"));
    const char *end = unindented.bytes + unindented.size;
    return sign != '+' && kind != '{' && (end == p->start || end[-1] == '\n') ? unindented : text;
}

/* Adds the text up to the next tag, and opens that. Gives its second character, or NUL at the end of the source. */
static char parse_text(parser *p, node *block) {
    const char *tag = p->at;
    while (*tag && !(tag[0] == '{' && tag[1] && strchr("{%#", tag[1])))
        tag++;
    lehr_span text = lehr_span_between(p->at, tag);
    if (*tag)
        text = before_tag(p, text, tag[1], tag[2]);
    add(p, block, make(p, LEHR_JINJA_PRINT, literal(p, lehr_jinja_string(text)), NULL));
    p->at = *tag ? tag + 2 + (tag[2] == '-' || tag[2] == '+') : tag;
    return *tag ? tag[1] : '\0';
}

static void skip_comment(parser *p) {
    const char *end = strstr(p->at, "#}");
    if (!end)
        refuse(p, "the end of a comment");
    p->at = end - (end > p->at && (end[-1] == '-' || end[-1] == '+'));
    close_tag(p, "#}");
}

/* Statements. Each function starts after the statement's name. */

static node *parse_block(parser *p);

static node *parse_body(parser *p) {
    close_tag(p, "%}");
    return parse_block(p);
}

static node *parse_end(parser *p, const char *name, node *statement) {
    expect(p, name);
    close_tag(p, "%}");
    return statement;
}

static node *parse_if(parser *p) {
    lehr_jinja_descend(&p->run);
    node *n = make(p, LEHR_JINJA_IF, parse_expression(p), NULL);
    add(p, n, parse_body(p));
    if (accept(p, "elif"))
        add(p, n, parse_if(p));
    else
        parse_end(p, "endif", add(p, n, accept(p, "else") ? parse_body(p) : make(p, LEHR_JINJA_BLOCK, NULL, NULL)));
    p->run.depth--;
    return n;
}

static node *parse_for(parser *p) {
    node *target = parse_variable(p);
    if (sees(p, ","))
        target = make(p, LEHR_JINJA_NEW_LIST, target, NULL);
    while (accept(p, ","))
        add(p, target, parse_variable(p));
    expect(p, "in");
    node *n = make(p, LEHR_JINJA_FOR, target, parse_or(p));
    add(p, n, accept(p, "if") ? parse_expression(p) : literal(p, lehr_jinja_boolean(true)));
    return parse_end(p, "endfor", add(p, n, parse_body(p)));
}

static node *parse_set(parser *p) {
    node *target = parse_variable(p);
    if (accept(p, "."))
        target = make(p, LEHR_JINJA_ITEM, target, literal(p, lehr_jinja_string(lehr_span_of(parse_name(p, "")))));
    expect(p, "=");
    node *n = make(p, LEHR_JINJA_SET, target, parse_expression(p));
    close_tag(p, "%}");
    return n;
}

static node *parse_statement(parser *p) {
    if (accept(p, "if"))
        return parse_if(p);
    if (accept(p, "for"))
        return parse_for(p);
    if (accept(p, "set"))
        return parse_set(p);
    if (accept(p, "generation")) /* Transformers' mark of what the assistant says */
        return parse_end(p, "endgeneration", parse_body(p));
    if (sees(p, "break"))
        return parse_end(p, "break", make(p, LEHR_JINJA_BREAK, NULL, NULL));
    if (sees(p, "continue"))
        return parse_end(p, "continue", make(p, LEHR_JINJA_CONTINUE, NULL, NULL));
    count_lines(p);
    lehr_jinja_lacks(&p->run, "statement", parse_name(p, ""));
}

static bool sees_end_of_block(parser *p) { return sees(p, "elif") || sees(p, "else") || starts_with(p->at, "end"); }

/* Up to the end of the source, or up to the name of a statement that ends a block. */
static node *parse_block(parser *p) {
    lehr_jinja_descend(&p->run);
    node *block = make(p, LEHR_JINJA_BLOCK, NULL, NULL);
    for (char kind; (kind = parse_text(p, block)) && !(kind == '%' && sees_end_of_block(p));)
        if (kind == '#') {
            skip_comment(p);
        } else if (kind == '%') {
            add(p, block, parse_statement(p));
        } else {
            add(p, block, make(p, LEHR_JINJA_PRINT, parse_expression(p), NULL));
            close_tag(p, "}}");
        }
    p->run.depth--;
    return block;
}

/* Jinja reads every kind of line end as a line feed, and drops one at the end of the source. */
static void copy_source(parser *p) {
    char *copy = LEHR_NEW(p->run.arena, char, p->source.size + 1), *end = copy;
    for (const char *at = p->source.bytes, *last = at + p->source.size; at < last; at++)
        if (*at != '\r')
            *end++ = *at;
        else if (at + 1 == last || at[1] != '\n')
            *end++ = '\n';
    if (end > copy && end[-1] == '\n')
        *--end = '\0';
    p->source = lehr_span_between(copy, end);
    p->start = p->at = p->counted = copy;
}

static void parse(void *argument) {
    enum { MAX_BYTES = 1 << 20 };
    parser *p = argument;
    if (p->source.size > MAX_BYTES)
        lehr_jinja_fail(&p->run, "it is longer than the limit of 1 MiB; name another with data.template");
    copy_source(p);
    p->root = parse_block(p);
    if (p->at != p->start + p->source.size)
        refuse(p, "the end of the template");
}

bool lehr_parse_jinja(lehr_jinja *jinja, lehr_arena *arena, const char *name, lehr_span source) {
    *jinja = (lehr_jinja){.name = name};
    parser p = {{jinja, arena, .line = 1, .work_left = INT64_MAX}, .source = source};
    const bool ok = lehr_protect(arena->error, parse, &p);
    jinja->root = p.root;
    return ok;
}
