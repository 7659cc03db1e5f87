/* Reads tokenizer.json. A part that would change the ids and is not built here is refused, never skipped. */
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"
#include "data/formats/json_file.h"
#include "data/tokenizer/gpt2_words.h"
#include "data/tokenizer/tokenizer.h"
#include "runtime/context.h"

enum { MAX_ID = (1 << 22) - 1, LETTERS = 0x144 };

typedef struct {
    lehr_tokenizer *t;
    lehr_arena *arena; /* the context's */
    lehr_arena scratch;
    lehr_pattern_syntax syntax;
    const json_t *vocab;
    int byte_of_letter[LETTERS];
    bool is_byte_level;
} reader;

static const char *string_at(const json_t *object, const char *key) {
    const char *string = json_string_value(json_object_get(object, key));
    return string ? string : "";
}

static bool flag_at(const json_t *object, const char *key) { return json_is_true(json_object_get(object, key)); }
static bool is_absent(const json_t *part) { return !part || json_is_null(part); }
static bool has_type(const json_t *part, const char *type) { return strcmp(string_at(part, "type"), type) == 0; }

static bool unsupported(const reader *r, const char *part, const char *kind) {
    lehr_fail(r->t->context, LEHR_ERROR_FILE,
              "%s has the %s %.100s, which lehr does not support; use a byte-level BPE tokenizer, such as GPT-2's, "
              "SmolLM2's or Llama 3's",
              r->t->path, part, kind);
    return false;
}

static bool damaged(const reader *r, const char *fault) {
    lehr_fail(r->t->context, LEHR_ERROR_FILE, "%s is not a valid tokenizer.json: %.400s; fetch or write it again",
              r->t->path, fault);
    return false;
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

static bool read_each(reader *r, const json_t *list, bool (*read_one)(reader *, const json_t *)) {
    bool well = true;
    for (size_t i = 0; well && i < json_array_size(list); i++)
        well = read_one(r, json_array_get(list, i));
    return well;
}

static bool read_pre_tokenizer(reader *r, const json_t *part) {
    if (has_type(part, "Sequence"))
        return read_each(r, json_object_get(part, "pretokenizers"), read_pre_tokenizer);
    if (has_type(part, "Split"))
        return read_split(r, part);
    if (has_type(part, "Digits"))
        return add_split(r, (lehr_split){0}, flag_at(part, "individual_digits") ? "\\p{N}" : "\\p{N}+", false);
    if (!has_type(part, "ByteLevel"))
        return unsupported(r, "pre_tokenizer", is_absent(part) ? "null" : string_at(part, "type"));
    const char *pattern = json_is_false(json_object_get(part, "use_regex")) ? NULL : LEHR_GPT2_PATTERN;
    return r->is_byte_level =
               add_split(r, (lehr_split){.adds_space = flag_at(part, "add_prefix_space")}, pattern, false);
}

static bool read_normalizer(reader *r, const json_t *part) {
    if (has_type(part, "Sequence"))
        return read_each(r, json_object_get(part, "normalizers"), read_normalizer);
    return is_absent(part) || unsupported(r, "normalizer", string_at(part, "type"));
}

/* The vocabulary. */

/* The file spells each byte as a letter: a visible one of Latin-1 as itself, and the others from U+0100 on. */
static void make_alphabet(reader *r) {
    for (int byte = 0, next = 0x100; byte <= UINT8_MAX; byte++) {
        const bool is_visible = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
        r->byte_of_letter[byte] = -1;
        r->byte_of_letter[is_visible ? byte : next++] = byte;
    }
}

/* Turns letters into the bytes that they stand for, in place. False if it holds another character. */
static bool unspell(const reader *r, char *spelling, size_t *size) {
    *size = 0;
    for (const char *at = spelling; *at;) {
        uint32_t letter;
        const int bytes = lehr_utf8_decode(at, SIZE_MAX, &letter);
        if (bytes == 0 || letter >= LETTERS || r->byte_of_letter[letter] < 0)
            return false;
        spelling[(*size)++] = (char)r->byte_of_letter[letter];
        at += bytes;
    }
    return true;
}

static int32_t id_of(const json_t *number) {
    const json_int_t id = json_is_integer(number) ? json_integer_value(number) : LEHR_NO_TOKEN;
    return id >= 0 && id <= MAX_ID ? (int32_t)id : LEHR_NO_TOKEN;
}

static int32_t id_in_vocab(const reader *r, const char *spelling) { return id_of(json_object_get(r->vocab, spelling)); }

static bool count_id(reader *r, const json_t *number) {
    const int32_t id = id_of(number);
    if (id >= r->t->vocab_size)
        r->t->vocab_size = id + 1;
    return id != LEHR_NO_TOKEN || damaged(r, lehr_format(&r->scratch, "an id is no whole number from 0 to %d", MAX_ID));
}

static bool count_added_id(reader *r, const json_t *token) { return count_id(r, json_object_get(token, "id")); }

static bool add_to_vocab(reader *r, const char *spelling, int32_t id) {
    char *bytes = lehr_arena_string(r->arena, spelling);
    size_t size;
    if (!bytes || !unspell(r, bytes, &size)) /* then it is an added token, or one that no text can yield */
        return bytes != NULL;
    void **place = lehr_map_slot(&r->t->text_places, bytes, size);
    if (!place)
        return false;
    r->t->texts[id] = (lehr_span){bytes, size};
    *place = &r->t->texts[id];
    return true;
}

static bool read_vocab(reader *r, json_t *vocab, const json_t *added) {
    bool well = json_object_size(vocab) > 0 || damaged(r, "its model has no vocab");
    for (void *at = json_object_iter(vocab); well && at; at = json_object_iter_next(vocab, at))
        well = count_id(r, json_object_iter_value(at));
    well =
        well && read_each(r, added, count_added_id) && (r->t->texts = LEHR_NEW(r->arena, lehr_span, r->t->vocab_size));
    for (void *at = json_object_iter(vocab); well && at; at = json_object_iter_next(vocab, at))
        well = add_to_vocab(r, json_object_iter_key(at), id_of(json_object_iter_value(at)));
    r->vocab = vocab;
    return well;
}

static bool read_added_token(reader *r, const json_t *entry) {
    const char *content = lehr_arena_string(r->arena, string_at(entry, "content"));
    if (!content || !*content)
        return content &&
               (json_is_string(json_object_get(entry, "content")) || damaged(r, "an added token has no content"));
    if (flag_at(entry, "single_word"))
        return unsupported(r, "single_word token", content);
    lehr_added_token token = {
        {content, strlen(content)}, id_in_vocab(r, content), flag_at(entry, "lstrip"), flag_at(entry, "rstrip")};
    if (token.id == LEHR_NO_TOKEN)
        token.id = id_of(json_object_get(entry, "id"));
    r->t->texts[token.id] = token.text;
    lehr_added_tokens *round = &r->t->added[flag_at(entry, "normalized")];
    round->is_first_byte[(uint8_t)*content] = true;
    return LEHR_PUSH(r->arena, round->tokens, token);
}

static int by_text(const void *left, const void *right) {
    const lehr_added_token *a = left, *b = right;
    const int order = strcmp(a->text.bytes, b->text.bytes);
    return order ? order : a->id - b->id;
}

static bool read_added_tokens(reader *r, const json_t *list) {
    const bool well = read_each(r, list, read_added_token);
    for (lehr_added_tokens *round = r->t->added; round < r->t->added + LEHR_ADDED_ROUNDS; round++)
        if (round->tokens.count > 0)
            qsort(round->tokens.at, (size_t)round->tokens.count, sizeof *round->tokens.at, by_text);
    return well;
}

/* The model. */

/* It is "LEFT RIGHT", or in newer files ["LEFT", "RIGHT"]. */
static bool read_merge(reader *r, const json_t *entry) {
    const char *both = json_string_value(entry), *space = both ? strchr(both, ' ') : NULL;
    lehr_arena_reset(&r->scratch);
    const char *left = space ? lehr_format(&r->scratch, "%.*s", (int)(space - both), both)
                             : json_string_value(json_array_get(entry, 0));
    const char *right = space ? space + 1 : json_string_value(json_array_get(entry, 1));
    if (!left || !right)
        return damaged(r, "one of its merges is no pair");
    const int32_t ids[] = {id_in_vocab(r, left), id_in_vocab(r, right),
                           id_in_vocab(r, lehr_format(&r->scratch, "%s%s", left, right))};
    if (ids[0] == LEHR_NO_TOKEN || ids[1] == LEHR_NO_TOKEN || ids[2] == LEHR_NO_TOKEN)
        return damaged(r, lehr_format(&r->scratch, "its vocab lacks a token of the merge \"%s %s\"", left, right));
    lehr_bpe_add_merge(&r->t->bpe, ids[0], ids[1], ids[2]);
    return true;
}

static bool check_model(const reader *r, const json_t *model) {
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    if (!json_is_object(model))
        return damaged(r, "it has no model");
    if (*string_at(model, "type") && !has_type(model, "BPE"))
        return unsupported(r, "model", string_at(model, "type"));
    if (!json_is_array(json_object_get(model, "merges"))) /* an old file names no type */
        return unsupported(r, "model", json_is_array(json_object_get(model, "vocab")) ? "Unigram" : "WordPiece");
    if (json_number_value(json_object_get(model, "dropout")) > 0)
        return unsupported(r, "BPE option", "dropout");
    for (int i = 0; i < LEHR_LENGTH(affixes); i++)
        if (*string_at(model, affixes[i]))
            return unsupported(r, "BPE option", affixes[i]);
    return !flag_at(model, "byte_fallback") || unsupported(r, "BPE option", "byte_fallback");
}

static bool read_model(reader *r, const json_t *model) {
    lehr_tokenizer *t = r->t;
    const int32_t unknown = id_in_vocab(r, string_at(model, "unk_token"));
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        const int32_t id = lehr_find_token(t, (lehr_span){&(char){(char)byte}, 1});
        if (id == LEHR_NO_TOKEN && unknown != LEHR_NO_TOKEN && flag_at(model, "fuse_unk"))
            return unsupported(r, "BPE option", "fuse_unk");
        t->bpe.token_of_byte[byte] = id != LEHR_NO_TOKEN ? id : unknown;
    }
    t->takes_whole_words = flag_at(model, "ignore_merges");
    const json_t *merges = json_object_get(model, "merges");
    return lehr_bpe_start(&t->bpe, r->arena, json_array_size(merges)) && read_each(r, merges, read_merge);
}

/* Post-processors. */

static bool add_around(reader *r, const json_t *number, bool is_after) {
    const int32_t id = id_of(number);
    if (id == LEHR_NO_TOKEN || id >= r->t->vocab_size)
        return damaged(r, "its post_processor adds a token that its vocab lacks");
    return is_after ? LEHR_PUSH(r->arena, r->t->after, id) : LEHR_PUSH(r->arena, r->t->before, id);
}

static bool read_template(reader *r, const json_t *part) {
    const json_t *items = json_object_get(part, "single"), *specials = json_object_get(part, "special_tokens");
    int sequences = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *special = json_object_get(json_array_get(items, i), "SpecialToken");
        const json_t *ids = json_object_get(json_object_get(specials, string_at(special, "id")), "ids");
        sequences += !special;
        for (size_t k = 0; special && k < json_array_size(ids); k++)
            if (!add_around(r, json_array_get(ids, k), sequences > 0))
                return false;
    }
    return sequences == 1 || unsupported(r, "post_processor", "TemplateProcessing without exactly one $A");
}

static bool read_post_processor(reader *r, const json_t *part) {
    if (is_absent(part) || has_type(part, "ByteLevel"))
        return true;
    if (has_type(part, "Sequence"))
        return read_each(r, json_object_get(part, "processors"), read_post_processor);
    if (r->t->before.count + r->t->after.count > 0)
        return unsupported(r, "post_processor", "Sequence of several that add tokens");
    if (has_type(part, "TemplateProcessing"))
        return read_template(r, part);
    if (!has_type(part, "RobertaProcessing") && !has_type(part, "BertProcessing"))
        return unsupported(r, "post_processor", string_at(part, "type"));
    return add_around(r, json_array_get(json_object_get(part, "cls"), 1), false) &&
           add_around(r, json_array_get(json_object_get(part, "sep"), 1), true);
}

/* The files. */

static int32_t find_added(const lehr_tokenizer *t, const char *content) {
    for (int round = 0; round < LEHR_ADDED_ROUNDS; round++) {
        LEHR_EACH (token, t->added[round].tokens) {
            if (lehr_span_is(token->text, content))
                return token->id;
        }
    }
    return LEHR_NO_TOKEN;
}

static void find_end_token(reader *r) {
    static const char *const usual[] = {"<|endoftext|>", "<|end_of_text|>", "</s>"};
    lehr_tokenizer *t = r->t;
    const char *path =
        lehr_format(&r->scratch, "%.*stokenizer_config.json", (int)(lehr_file_name(t->path) - t->path), t->path);
    json_t *config = lehr_is_file(path) ? lehr_read_python_json(t->context, path) : NULL;
    const json_t *token = json_object_get(config, "eos_token");
    const char *named = json_is_string(token) ? json_string_value(token) : string_at(token, "content");
    t->end_token = find_added(t, named) != LEHR_NO_TOKEN ? find_added(t, named) : id_in_vocab(r, named);
    json_decref(config);
    for (int i = 0; i < LEHR_LENGTH(usual) && t->end_token == LEHR_NO_TOKEN; i++)
        t->end_token = find_added(t, usual[i]);
}

static bool read_parts(reader *r, const json_t *root) {
    const json_t *model = json_object_get(root, "model"), *added = json_object_get(root, "added_tokens");
    const json_t *decoder = json_object_get(root, "decoder");
    make_alphabet(r);
    return check_model(r, model) && read_normalizer(r, json_object_get(root, "normalizer")) &&
           read_pre_tokenizer(r, json_object_get(root, "pre_tokenizer")) &&
           (r->is_byte_level || unsupported(r, "pre_tokenizer", "without ByteLevel")) &&
           (is_absent(decoder) || has_type(decoder, "ByteLevel") ||
            unsupported(r, "decoder", string_at(decoder, "type"))) &&
           read_vocab(r, json_object_get(model, "vocab"), added) && read_added_tokens(r, added) &&
           read_model(r, model) && read_post_processor(r, json_object_get(root, "post_processor"));
}

static lehr_tokenizer *read_tokenizer(lehr_context *context, const char *path, lehr_pattern_syntax syntax) {
    lehr_tokenizer *t = lehr_tokenizer_create(context);
    if (!t)
        return NULL;
    path = path ? path : "";
    t->path = lehr_format(&context->arena, "%s%s", path, lehr_is_folder(path) ? "/tokenizer.json" : "");
    reader r = {.t = t, .arena = &context->arena, .scratch = {.error = &context->error}, .syntax = syntax};
    json_t *root = lehr_read_json_object(context, t->path);
    if (root && read_parts(&r, root))
        find_end_token(&r);
    json_decref(root);
    lehr_arena_release(&r.scratch);
    return lehr_failed(context) ? NULL : t;
}

lehr_tokenizer *lehr_read_tokenizer(lehr_context *context, const char *path) {
    return read_tokenizer(context, path, LEHR_PATTERN_ONIGURUMA);
}

lehr_tokenizer *lehr_read_tokenizer_0_1(lehr_context *context, const char *path) {
    return read_tokenizer(context, path, LEHR_PATTERN_PCRE);
}
