#include "data/tokenizer/pattern.h"

#include <pthread.h>
#include <string.h>

#include <oniguruma.h>

#include "base/utf8.h"
#include "data/tokenizer/gpt2_words.h"
#include "runtime/context.h"

/* Oniguruma's offsets are ints, so it is shown a window of a long text. The margin is longer than any word. */
enum { WINDOW_BYTES = 1 << 30, MARGIN_BYTES = 1 << 27 };

struct lehr_pattern {
    lehr_context *context;
    const char *path;
    OnigRegex regex; /* NULL for GPT-2's */
    OnigRegion region;
};

#define WORD "\\p{L}\\p{N}_"
#define IS_WORD "[" WORD "]"
#define BLANKS "\\t\\p{Zs}\\x{180e}"
#define LINE_ENDS "\\n-\\r\\x{85}\\x{2028}\\x{2029}"

#define SHARED_WITH_HAN                                                                                                \
    "\\x{3001}-\\x{3003}\\x{3006}\\x{3008}-\\x{3011}\\x{3013}-\\x{301f}\\x{302a}-\\x{302d}\\x{3030}\\x{3037}"          \
    "\\x{303c}-\\x{303f}\\x{30fb}\\x{3190}-\\x{319f}\\x{31c0}-\\x{31e3}\\x{3220}-\\x{3247}\\x{3280}-\\x{32b0}"         \
    "\\x{32c0}-\\x{32cb}\\x{32ff}\\x{3358}-\\x{3370}\\x{337b}-\\x{337f}\\x{33e0}-\\x{33fe}\\x{a700}-\\x{a707}"         \
    "\\x{fe45}-\\x{fe46}\\x{ff61}-\\x{ff65}\\x{1d360}-\\x{1d371}\\x{1f250}-\\x{1f251}"

typedef struct {
    const char *text;
    const char *alone, *in_class; /* NULL leaves it as it is */
} rewrite;

/* The Oniguruma of `tokenizers` counts symbols as punctuation, and Debian 12's does not. */
static const rewrite oniguruma_rewrites[] = {{"[:punct:]", NULL, "\\p{P}\\p{S}"}, {0}};

/* Oniguruma's Perl syntax reads the rest of a pattern as PCRE does. */
static const rewrite pcre_rewrites[] = {
    {"\\w", IS_WORD, WORD},
    {"\\W", "[^" WORD "]", NULL},
    {"\\h", "[" BLANKS "]", BLANKS},
    {"\\H", "[^" BLANKS "]", NULL},
    {"\\v", "[" LINE_ENDS "]", LINE_ENDS},
    {"\\V", "[^" LINE_ENDS "]", NULL},
    {"\\b", "(?:(?<=" IS_WORD ")(?!" IS_WORD ")|(?<!" IS_WORD ")(?=" IS_WORD "))", NULL},
    {"\\B", "(?:(?<=" IS_WORD ")(?=" IS_WORD ")|(?<!" IS_WORD ")(?!" IS_WORD "))", NULL},
    {"\\p{Han}", "[\\p{Han}" SHARED_WITH_HAN "]", "\\p{Han}" SHARED_WITH_HAN},
    {"[:alpha:]", NULL, "\\p{L}"},
    {"[:alnum:]", NULL, "\\p{L}\\p{N}"},
    {"[:word:]", NULL, WORD},
    {"[:lower:]", NULL, "\\p{Ll}"},
    {"[:upper:]", NULL, "\\p{Lu}"},
    {"[:punct:]", NULL, "\\p{P}$+<=>\\^`|~"},
    {0},
};

/* In PCRE a bracket within a class is itself, unless it opens a name such as [:digit:]. */
static const char *rewritten(lehr_arena *arena, const char *source, bool is_pcre) {
    lehr_text text = {.arena = arena};
    int depth = 0;
    for (const char *at = source; *at;) {
        const rewrite *r = is_pcre ? pcre_rewrites : oniguruma_rewrites;
        while (r->text && !(strncmp(at, r->text, strlen(r->text)) == 0 && (depth > 0 ? r->in_class : r->alone)))
            r++;
        if (r->text) {
            lehr_append(&text, "%s", depth > 0 ? r->in_class : r->alone);
            at += strlen(r->text);
            continue;
        }
        const int length = at[0] == '\\' && at[1] ? 2 : 1;
        lehr_append(&text, "%.*s", length, at);
        depth += (*at == '[' && (!is_pcre || depth == 0 || at[1] == ':')) - (*at == ']' && depth > 0);
        at += length;
    }
    return lehr_string(&text);
}

static void start_library(void) { (void)onig_initialize((OnigEncoding[]){ONIG_ENCODING_UTF8}, 1); }

static void release(void *user) {
    lehr_pattern *pattern = user;
    onig_free(pattern->regex);
    onig_region_free(&pattern->region, 0);
}

lehr_pattern *lehr_compile_pattern(lehr_context *context, const char *path, const char *source,
                                   lehr_pattern_syntax syntax) {
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    (void)pthread_once(&started, start_library);
    const bool is_pcre = syntax == LEHR_PATTERN_PCRE;
    const char *text = syntax == LEHR_PATTERN_LITERAL ? source : rewritten(&context->arena, source, is_pcre);
    lehr_pattern *pattern = LEHR_NEW(&context->arena, lehr_pattern, 1);
    if (!pattern || lehr_failed(context))
        return NULL;
    *pattern = (lehr_pattern){.context = context, .path = path};
    if (syntax == LEHR_PATTERN_ONIGURUMA && strcmp(source, LEHR_GPT2_PATTERN) == 0)
        return pattern;
    onig_region_init(&pattern->region);
    OnigErrorInfo fault;
    const int code = onig_new(&pattern->regex, (const OnigUChar *)text, (const OnigUChar *)text + strlen(text),
                              is_pcre ? ONIG_OPTION_NEGATE_SINGLELINE | ONIG_OPTION_FIND_NOT_EMPTY : ONIG_OPTION_NONE,
                              ONIG_ENCODING_UTF8,
                              is_pcre                          ? ONIG_SYNTAX_PERL_NG
                              : syntax == LEHR_PATTERN_LITERAL ? ONIG_SYNTAX_ASIS
                                                               : ONIG_SYNTAX_ONIGURUMA,
                              &fault);
    if (code == ONIG_NORMAL)
        return lehr_defer(context, release, pattern) ? pattern : NULL;
    OnigUChar cause[ONIG_MAX_ERROR_MESSAGE_LEN];
    (void)onig_error_code_to_str(cause, code, &fault);
    lehr_fail(context, code == ONIGERR_MEMORY ? LEHR_ERROR_MEMORY : LEHR_ERROR_FILE,
              "%s has the pattern %.300s, which Oniguruma cannot compile: %s; correct it, or fetch the file again",
              path, source, (const char *)cause);
    return NULL;
}

static const char *start_of_character(const char *at) {
    while (lehr_utf8_continues(*at))
        at--;
    return at;
}

static bool search(lehr_pattern *pattern, lehr_span text, const char *from, lehr_span *match) {
    const char *end = text.bytes + text.size;
    for (;;) {
        const char *first = from - text.bytes > MARGIN_BYTES ? start_of_character(from - MARGIN_BYTES) : text.bytes;
        const char *last = end - from > WINDOW_BYTES ? start_of_character(from + WINDOW_BYTES) : end;
        const char *last_start = last < end ? start_of_character(last - MARGIN_BYTES) : end;
        const int code =
            onig_search(pattern->regex, (const OnigUChar *)first, (const OnigUChar *)last, (const OnigUChar *)from,
                        (const OnigUChar *)last, &pattern->region, ONIG_OPTION_NONE);
        if (code >= 0 && first + code <= last_start) {
            *match = lehr_span_between(first + pattern->region.beg[0], first + pattern->region.end[0]);
            return true;
        }
        if (code < ONIG_MISMATCH) {
            OnigUChar cause[ONIG_MAX_ERROR_MESSAGE_LEN];
            (void)onig_error_code_to_str(cause, code);
            return lehr_fail(pattern->context, code == ONIGERR_MEMORY ? LEHR_ERROR_MEMORY : LEHR_ERROR_VALUE,
                             "the pattern of %s cannot split the text at \"%.*s\": %s; check that it is text",
                             pattern->path, LEHR_SHOW(lehr_span_between(from, end)), (const char *)cause);
        }
        if (last == end)
            return false;
        from = last_start;
    }
}

/* An empty match counts, unless it lies at the end of the match before it. */
bool lehr_next_match(lehr_pattern *pattern, lehr_span text, lehr_span *match) {
    const bool is_first = !match->bytes;
    const char *from = is_first ? text.bytes : match->bytes + match->size, *end = text.bytes + text.size;
    if (from < end && !pattern->regex) {
        *match = lehr_first_gpt2_word(lehr_span_between(from, end));
        return true;
    }
    if (from == end || !search(pattern, text, from, match))
        return false;
    if (is_first || match->bytes + match->size > from)
        return true;
    uint32_t code;
    return search(pattern, text, from + lehr_utf8_decode(from, (size_t)(end - from), &code), match);
}
