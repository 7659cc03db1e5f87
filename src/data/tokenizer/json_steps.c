/* The parts of tokenizer.json that act on text. */
#include "base/utf8.h"
#include "data/tokenizer/gpt2_words.h"
#include "data/tokenizer/reader.h"

enum { MAX_GROWTH_BYTES = 3 }; /* by a replacement or a prefix, so that a text cannot swell */

/* Normalizers. */

static bool read_normalizer(reader *r, const json_t *part) {
    static const char *const names[] = {[LEHR_NFC] = "NFC",   [LEHR_NFD] = "NFD",         [LEHR_NFKC] = "NFKC",
                                        [LEHR_NFKD] = "NFKD", [LEHR_PREPEND] = "Prepend", [LEHR_REPLACE] = "Replace"};
    if (has_type(part, "Sequence"))
        return read_each(r, json_object_get(part, "normalizers"), read_normalizer);
    int kind = 0;
    while (kind < LEHR_LENGTH(names) && !has_type(part, names[kind]))
        kind++;
    if (kind == LEHR_LENGTH(names))
        return is_absent(part) || unsupported(r, "normalizer", string_at(part, "type"));
    const lehr_normalizer step = {
        kind, lehr_format(r->arena, "%s", string_at(json_object_get(part, "pattern"), "String")),
        lehr_format(r->arena, "%s", string_at(part, kind == LEHR_PREPEND ? "prepend" : "content"))};
    if (kind == LEHR_REPLACE && !*step.from)
        return unsupported(r, "normalizer", "Replace of a Regex");
    if (strlen(step.text) > strlen(step.from) + MAX_GROWTH_BYTES)
        return unsupported(r, "normalizer", lehr_format(&r->scratch, "%s with a long text", names[kind]));
    if (r->t->normalizers.count == LEHR_MAX_NORMALIZERS)
        return unsupported(r, "normalizer", "Sequence of over 4");
    return LEHR_PUSH(r->arena, r->t->normalizers, step);
}

/* Pre-tokenizers. */

static bool add_split(reader *r, lehr_split settings, const char *pattern, bool is_literal) {
    if (r->t->split_count == LEHR_MAX_SPLITS || r->is_byte_level)
        return unsupported(r, "pre_tokenizer", r->is_byte_level ? "ByteLevel before another" : "Sequence of over 16");
    lehr_split *split = &r->t->splits[r->t->split_count++];
    *split = settings;
    if (!pattern)
        return true;
    split->pattern =
        lehr_compile_pattern(r->t->context, r->t->path, pattern, is_literal ? LEHR_PATTERN_LITERAL : r->syntax);
    return split->pattern != NULL;
}

static bool read_split(reader *r, const json_t *part) {
    const char *behavior = string_at(part, "behavior");
    const bool removes = strcmp(behavior, "Removed") == 0, inverts = flag_at(part, "invert");
    if (!removes && strcmp(behavior, "Isolated") != 0)
        return unsupported(r, "Split behavior", behavior);
    const json_t *pattern = json_object_get(part, "pattern");
    const bool is_literal = !json_object_get(pattern, "Regex");
    return add_split(r, (lehr_split){.drops_matches = removes && !inverts, .drops_rest = removes && inverts},
                     string_at(pattern, is_literal ? "String" : "Regex"), is_literal);
}

/* Its code point, as an escape in a pattern. */
static const char *escape_of(reader *r, const char *character) {
    uint32_t code;
    lehr_utf8_decode(character, SIZE_MAX, &code);
    return lehr_format(&r->scratch, "\\x{%x}", code);
}

static bool is_one_character(const char *text) {
    uint32_t code;
    return *text && !text[lehr_utf8_decode(text, SIZE_MAX, &code)];
}

bool lehr_split_before_marks(reader *r, const char *mark) {
    const char *escape = escape_of(r, mark);
    return add_split(r, (lehr_split){0}, lehr_format(&r->scratch, "%s+[^%s]*", escape, escape), false);
}

static bool read_metaspace(reader *r, const json_t *part) {
    const char *mark = lehr_format(r->arena, "%s", string_at(part, "replacement")),
               *scheme = string_at(part, "prepend_scheme");
    if (!is_one_character(mark))
        return damaged(r, "the replacement of its Metaspace is not one character");
    for (int i = 0; i < r->t->split_count; i++)
        if (r->t->splits[i].space_mark)
            return unsupported(r, "pre_tokenizer", "Metaspace twice");
    const lehr_split settings = {
        .space_mark = mark,
        .adds_space = strcmp(scheme, "never") != 0 && !json_is_false(json_object_get(part, "add_prefix_space")),
        .only_at_start = strcmp(scheme, "first") == 0,
    };
    const char *escape = escape_of(r, mark);
    const bool splits = !json_is_false(json_object_get(part, "split"));
    return add_split(r, settings, splits ? lehr_format(&r->scratch, "%s[^%s]*", escape, escape) : NULL, false);
}

static bool read_pre_tokenizer(reader *r, const json_t *part) {
    if (has_type(part, "Sequence"))
        return read_each(r, json_object_get(part, "pretokenizers"), read_pre_tokenizer);
    if (has_type(part, "Split"))
        return read_split(r, part);
    if (has_type(part, "Digits"))
        return add_split(r, (lehr_split){0}, flag_at(part, "individual_digits") ? "\\p{N}" : "\\p{N}+", false);
    if (has_type(part, "Metaspace"))
        return read_metaspace(r, part);
    if (!has_type(part, "ByteLevel"))
        return is_absent(part) || unsupported(r, "pre_tokenizer", string_at(part, "type"));
    const char *pattern = json_is_false(json_object_get(part, "use_regex")) ? NULL : LEHR_GPT2_PATTERN;
    return r->is_byte_level =
               add_split(r, (lehr_split){.adds_space = flag_at(part, "add_prefix_space")}, pattern, false);
}

/* Decoders. Each token is decoded alone, so that a text can be streamed, and no first space is stripped. */

static bool read_decoder(reader *r, const json_t *part) {
    if (has_type(part, "Sequence"))
        return read_each(r, json_object_get(part, "decoders"), read_decoder);
    if (is_absent(part) || (r->is_byte_level && has_type(part, "ByteLevel")))
        return true;
    if (!r->is_byte_level && (has_type(part, "ByteFallback") || has_type(part, "Fuse") || has_type(part, "Strip")))
        return true;
    const bool restores_spaces = has_type(part, "Replace") && strcmp(string_at(part, "content"), " ") == 0;
    r->space_mark = restores_spaces               ? string_at(json_object_get(part, "pattern"), "String")
                    : has_type(part, "Metaspace") ? string_at(part, "replacement")
                                                  : "";
    return (!r->is_byte_level && is_one_character(r->space_mark)) || unsupported(r, "decoder", string_at(part, "type"));
}

bool lehr_read_text_steps(reader *r, const json_t *root) {
    return read_normalizer(r, json_object_get(root, "normalizer")) &&
           read_pre_tokenizer(r, json_object_get(root, "pre_tokenizer")) &&
           (r->is_byte_level || flag_at(json_object_get(root, "model"), "byte_fallback") ||
            unsupported(r, "pre_tokenizer", "without ByteLevel")) &&
           read_decoder(r, json_object_get(root, "decoder"));
}
