/* Reads tokenizer.json. */
#include <stdlib.h>

#include "base/utf8.h"
#include "data/tokenizer/reader.h"

enum { MAX_ID = (1 << 22) - 1, CODE_POINTS = 0x110000 };

/* The vocabulary. */

/* With ByteLevel the file spells each byte as a letter: a visible one of Latin-1 as itself, and the others from U+0100
 * on. */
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

/* The byte that a token of byte_fallback, such as <0x0A>, stands for; -1 for any other token. */
static int fallback_byte(const char *spelling) {
    const bool is_byte = strncmp(spelling, "<0x", 3) == 0 && strspn(spelling + 3, "0123456789ABCDEF") == 2 &&
                         strcmp(spelling + 5, ">") == 0;
    return is_byte ? (int)strtol(spelling + 3, NULL, 16) : -1;
}

/* In the context's arena, with the spaces that the decoder restores. */
static lehr_span with_spaces(reader *r, const char *spelling) {
    char *text = lehr_arena_string(r->arena, spelling), *end = text;
    const size_t mark_bytes = r->space_mark ? strlen(r->space_mark) : 0;
    for (const char *at = spelling; text && *at;) {
        const bool is_mark = mark_bytes > 0 && strncmp(at, r->space_mark, mark_bytes) == 0;
        *end++ = (char)(is_mark ? ' ' : *at);
        at += is_mark ? mark_bytes : 1;
    }
    return (lehr_span){text, text ? (size_t)(end - text) : 0};
}

static bool has_mark_after_word(const char *spelling, const char *mark) {
    while (strncmp(spelling, mark, strlen(mark)) == 0)
        spelling += strlen(mark);
    return strstr(spelling, mark) != NULL;
}

/* Without ByteLevel a token is looked up as it is spelled. */
static bool add_characters(reader *r, const char *spelling, int32_t id) {
    lehr_tokenizer *t = r->t;
    const int byte = fallback_byte(spelling);
    t->texts[id] =
        byte < 0 ? with_spaces(r, spelling) : (lehr_span){lehr_arena_copy(r->arena, &(char){(char)byte}, 1), 1};
    void **place = lehr_map_slot(&t->text_places, spelling, strlen(spelling));
    if (!place || !t->texts[id].bytes)
        return false;
    *place = &t->texts[id];
    if (byte >= 0)
        t->bpe.token_of_byte[byte] = id;
    uint32_t code;
    if (*spelling && !spelling[lehr_utf8_decode(spelling, SIZE_MAX, &code)])
        t->bpe.token_of_character[code] = id;
    r->joins_words |= r->space_mark && has_mark_after_word(spelling, r->space_mark);
    return true;
}

static bool start_characters(reader *r) {
    lehr_bpe *bpe = &r->t->bpe;
    bpe->token_of_character = LEHR_NEW(r->arena, int32_t, CODE_POINTS);
    for (int i = 0; bpe->token_of_character && i < CODE_POINTS; i++)
        bpe->token_of_character[i] = bpe->token_of_byte[i & UINT8_MAX] = LEHR_NO_TOKEN;
    return bpe->token_of_character != NULL;
}

static bool add_to_vocab(reader *r, const char *spelling, int32_t id) {
    if (!r->is_byte_level)
        return add_characters(r, spelling, id);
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
    bool ok = json_object_size(vocab) > 0 || damaged(r, "its model has no vocab");
    for (void *at = json_object_iter(vocab); ok && at; at = json_object_iter_next(vocab, at))
        ok = count_id(r, json_object_iter_value(at));
    ok = ok && read_each(r, added, count_added_id) && (r->t->texts = LEHR_NEW(r->arena, lehr_span, r->t->vocab_size)) &&
         (r->is_byte_level || start_characters(r));
    for (void *at = json_object_iter(vocab); ok && at; at = json_object_iter_next(vocab, at))
        ok = add_to_vocab(r, json_object_iter_key(at), id_of(json_object_iter_value(at)));
    r->vocab = vocab;
    return ok;
}

static bool read_added_token(reader *r, const json_t *entry) {
    const char *content = lehr_arena_string(r->arena, string_at(entry, "content"));
    if (!content || !*content)
        return content &&
               (json_is_string(json_object_get(entry, "content")) || damaged(r, "an added token has no content"));
    if (flag_at(entry, "single_word"))
        return unsupported(r, "single_word token", content);
    lehr_added_token token = {{content, strlen(content)},
                              id_in_vocab(r, content),
                              flag_at(entry, "lstrip"),
                              flag_at(entry, "rstrip"),
                              content};
    if (token.id == LEHR_NO_TOKEN)
        token.id = id_of(json_object_get(entry, "id"));
    if (flag_at(entry, "normalized") && r->t->normalizers.count > 0) { /* it is sought in the normalized text */
        const lehr_span text = lehr_normalize_text(r->t, token.text);
        token.text = (lehr_span){lehr_format(r->arena, "%.*s", (int)text.size, text.bytes), text.size};
    }
    r->t->texts[token.id] = with_spaces(r, token.text.bytes);
    if (lehr_failed(r->t->context) || token.text.size == 0)
        return !lehr_failed(r->t->context);
    lehr_added_tokens *round = &r->t->added[flag_at(entry, "normalized")];
    round->is_first_byte[(uint8_t)*token.text.bytes] = true;
    return LEHR_PUSH(r->arena, round->tokens, token);
}

static int by_text(const void *left, const void *right) {
    const lehr_added_token *a = left, *b = right;
    const int order = strcmp(a->text.bytes, b->text.bytes);
    return order ? order : a->id - b->id;
}

static bool read_added_tokens(reader *r, const json_t *list) {
    const bool ok = read_each(r, list, read_added_token);
    for (lehr_added_tokens *round = r->t->added; round < r->t->added + LEHR_ADDED_ROUNDS; round++)
        if (round->tokens.count > 0)
            qsort(round->tokens.at, (size_t)round->tokens.count, sizeof *round->tokens.at, by_text);
    return ok;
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
    return true;
}

static bool find_letters(reader *r, const json_t *model) {
    const int32_t unknown = id_in_vocab(r, string_at(model, "unk_token"));
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        const int32_t id = lehr_find_token(r->t, (lehr_span){&(char){(char)byte}, 1});
        if (id == LEHR_NO_TOKEN && flag_at(model, "byte_fallback"))
            return unsupported(r, "BPE option", "byte_fallback after ByteLevel");
        if (id == LEHR_NO_TOKEN && unknown != LEHR_NO_TOKEN && flag_at(model, "fuse_unk"))
            return unsupported(r, "BPE option", "fuse_unk");
        r->t->bpe.token_of_byte[byte] = id != LEHR_NO_TOKEN ? id : unknown;
    }
    return true;
}

/* With a token for every byte, no character is unknown. Such a file often splits nothing, so that a whole text would be
 * one word. If no token reaches from a word into the spaces after it, cutting there changes no id. */
static bool finish_characters(reader *r) {
    const lehr_tokenizer *t = r->t;
    for (int byte = 0; byte <= UINT8_MAX; byte++)
        if (t->bpe.token_of_byte[byte] == LEHR_NO_TOKEN &&
            (byte > INT8_MAX || t->bpe.token_of_character[byte] == LEHR_NO_TOKEN))
            return unsupported(r, "BPE option",
                               lehr_format(&r->scratch, "byte_fallback without the token <0x%02X>", byte));
    const bool can_split = r->space_mark && id_in_vocab(r, r->space_mark) != LEHR_NO_TOKEN && !r->joins_words &&
                           !t->takes_whole_words && t->split_count < LEHR_MAX_SPLITS;
    return !can_split || lehr_split_before_marks(r, r->space_mark);
}

static bool read_model(reader *r, const json_t *model) {
    r->t->takes_whole_words = flag_at(model, "ignore_merges");
    const json_t *merges = json_object_get(model, "merges");
    return (r->is_byte_level ? find_letters(r, model) : finish_characters(r)) &&
           lehr_bpe_start(&r->t->bpe, r->arena, json_array_size(merges)) && read_each(r, merges, read_merge);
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
            if (strcmp(token->content, content) == 0)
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
    make_alphabet(r);
    return check_model(r, model) && lehr_read_text_steps(r, root) &&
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
