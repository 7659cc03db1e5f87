/* Encoding and decoding. */
#include "data/tokenizer/tokenizer.h"

#include <string.h>

#include "base/utf8.h"
#include "data/tokenizer/gpt2_words.h"
#include "runtime/context.h"

static void release(void *tokenizer) {
    lehr_tokenizer *t = tokenizer;
    lehr_arena_release(&t->bpe.scratch);
    lehr_arena_release(&t->decoded);
}

lehr_tokenizer *lehr_tokenizer_create(lehr_context *context) {
    lehr_store *encoded = lehr_store_create(context, "the text");
    lehr_tokenizer *t = encoded ? LEHR_NEW(&context->arena, lehr_tokenizer, 1) : NULL;
    if (!t)
        return NULL;
    t->context = context;
    t->text_places.arena = &context->arena;
    t->encoded = encoded;
    t->normalized[0] = lehr_store_create(context, "the text");
    t->normalized[1] = lehr_store_create(context, "the text");
    t->marked = lehr_store_create(context, "the text");
    t->decoded.error = &context->error;
    return t->normalized[0] && t->normalized[1] && t->marked && lehr_defer(context, release, t) ? t : NULL;
}

lehr_tokenizer *lehr_byte_tokenizer(lehr_context *context) {
    lehr_tokenizer *t = lehr_tokenizer_create(context);
    if (!t)
        return NULL;
    t->vocab_size = UINT8_MAX + 1;
    t->end_token = '\n';
    t->texts = LEHR_NEW(&context->arena, lehr_span, t->vocab_size);
    char *bytes = LEHR_NEW(&context->arena, char, t->vocab_size);
    if (!t->texts || !bytes)
        return NULL;
    for (int id = 0; id < t->vocab_size; id++) {
        bytes[id] = (char)id;
        t->texts[id] = (lehr_span){bytes + id, 1};
    }
    return t;
}

int64_t lehr_vocab_size(const lehr_tokenizer *t) { return t ? t->vocab_size : 0; }
int64_t lehr_end_token(const lehr_tokenizer *t) { return t ? t->end_token : LEHR_NO_TOKEN; }

int32_t lehr_find_token(const lehr_tokenizer *t, lehr_span text) {
    const lehr_span *place = lehr_map_find(&t->text_places, text.bytes, text.size);
    return place ? (int32_t)(place - t->texts) : LEHR_NO_TOKEN;
}

/* NULL if that round has no such token. */
static const lehr_added_token *find_added(const lehr_tokenizer *t, int round, int32_t id) {
    LEHR_EACH (token, t->added[round].tokens) {
        if (token->id == id)
            return token;
    }
    return NULL;
}

bool lehr_is_added_token(const lehr_tokenizer *t, int32_t id) { return find_added(t, 0, id) || find_added(t, 1, id); }

bool lehr_is_cut_after(const lehr_tokenizer *t, lehr_span text, int32_t id) {
    const lehr_added_token *token = find_added(t, 0, id);
    return !t->path || (token && !token->rstrip && text.size >= token->text.size &&
                        memcmp(text.bytes + text.size - token->text.size, token->text.bytes, token->text.size) == 0);
}

static bool append_token(lehr_store *tokens, int32_t id) { return lehr_store_append(tokens, &id, sizeof id); }

/* From pieces to words. */

static bool encode_word(lehr_tokenizer *t, lehr_span word, lehr_store *tokens) {
    const int32_t whole = t->takes_whole_words ? lehr_find_token(t, word) : LEHR_NO_TOKEN;
    return whole != LEHR_NO_TOKEN ? append_token(tokens, whole) : lehr_bpe_encode(&t->bpe, word, tokens);
}

static bool encode_piece(lehr_tokenizer *t, int stage, lehr_span piece, lehr_store *tokens);

static bool split_piece(lehr_tokenizer *t, int stage, lehr_span piece, lehr_store *tokens) {
    const lehr_split *split = &t->splits[stage];
    const char *done = piece.bytes;
    for (lehr_span match = {0}; split->pattern && lehr_next_match(split->pattern, piece, &match);) {
        if (!split->drops_rest && !encode_piece(t, stage + 1, lehr_span_between(done, match.bytes), tokens))
            return false;
        t->is_at_start &= match.bytes == piece.bytes;
        if (!split->drops_matches && !encode_piece(t, stage + 1, match, tokens))
            return false;
        done = match.bytes + match.size;
        t->is_at_start &= done == piece.bytes;
    }
    return !lehr_failed(t->context) &&
           (split->drops_rest || encode_piece(t, stage + 1, lehr_span_between(done, piece.bytes + piece.size), tokens));
}

static bool split_marked(lehr_tokenizer *t, int stage, lehr_span piece, lehr_store *tokens) {
    const lehr_split *split = &t->splits[stage];
    const char *mark = split->space_mark;
    const bool prepends = split->adds_space && (t->is_at_start || !split->only_at_start) && *piece.bytes != ' ' &&
                          !lehr_span_starts_with(piece, mark);
    const bool ok = lehr_store_append(t->marked, mark, prepends ? strlen(mark) : 0) &&
                    lehr_append_normalized(&(lehr_normalizer){LEHR_REPLACE, " ", mark}, piece, t->marked) &&
                    lehr_store_finish(t->marked) && split_piece(t, stage, t->marked->span, tokens);
    lehr_store_clear(t->marked);
    return ok;
}

static bool encode_piece(lehr_tokenizer *t, int stage, lehr_span piece, lehr_store *tokens) {
    if (piece.size == 0)
        return true;
    if (stage == t->split_count)
        return encode_word(t, piece, tokens);
    if (t->splits[stage].space_mark)
        return split_marked(t, stage, piece, tokens);
    if (!t->splits[stage].adds_space || *piece.bytes == ' ')
        return split_piece(t, stage, piece, tokens);
    lehr_memory spaced = {0};
    if (!lehr_memory_reserve(&spaced, (int64_t)piece.size + 1, 0, &t->context->error))
        return false;
    *spaced.bytes = ' ';
    memcpy(spaced.bytes + 1, piece.bytes, piece.size);
    const bool ok = split_piece(t, stage, (lehr_span){spaced.bytes, piece.size + 1}, tokens);
    lehr_memory_release(&spaced);
    return ok;
}

/* From a text to pieces. */

/* The bytes of the character at `at`, if it has Unicode's property White_Space; else 0. */
static int space_bytes(const char *at, const char *end) {
    uint32_t c;
    const int bytes = lehr_utf8_decode(at, (size_t)(end - at), &c);
    return lehr_is_white_space(c) ? bytes : 0;
}

static const char *skip_spaces(const char *at, const char *end) {
    while (at < end && space_bytes(at, end) > 0)
        at += space_bytes(at, end);
    return at;
}

static const char *trim_spaces(const char *start, const char *end) {
    for (const char *at = end; at > start;)
        if (!lehr_utf8_continues(*--at) && (space_bytes(at, end) == 0 || (end = at) == start))
            break;
    return end;
}

/* Among sorted tokens that are alike before `place`, the first that has `byte` there, or a higher one. */
static const lehr_added_token *first_with(const lehr_added_token *first, const lehr_added_token *end, size_t place,
                                          int byte) {
    while (first < end) {
        const lehr_added_token *middle = first + (end - first) / 2;
        if (place < middle->text.size && (uint8_t)middle->text.bytes[place] >= byte)
            end = middle;
        else
            first = middle + 1;
    }
    return first;
}

static const lehr_added_token *longest_at(const lehr_added_tokens *added, lehr_span text) {
    const lehr_added_token *first = added->tokens.at, *end = first + added->tokens.count, *longest = NULL;
    for (size_t place = 0; first < end && place < text.size; place++) {
        first = first_with(first, end, place, (uint8_t)text.bytes[place]);
        end = first_with(first, end, place, (uint8_t)text.bytes[place] + 1);
        if (first < end && first->text.size == place + 1)
            longest = first;
    }
    return longest;
}

lehr_span lehr_normalize_text(lehr_tokenizer *t, lehr_span text) {
    for (int i = 0; i < t->normalizers.count && text.size > 0; i++) {
        lehr_store *out = t->normalized[i % 2];
        lehr_store_clear(out);
        const bool ok = lehr_append_normalized(&t->normalizers.at[i], text, out) && lehr_store_finish(out);
        text = ok && out->span.size > 0 ? out->span : (lehr_span){"", 0};
    }
    return text;
}

static bool encode_around_added(lehr_tokenizer *t, int round, lehr_span text, lehr_store *tokens) {
    if (round == LEHR_ADDED_ROUNDS)
        return encode_piece(t, 0, text, tokens);
    if (round == 1)
        text = lehr_normalize_text(t, text);
    const lehr_added_tokens *added = &t->added[round];
    const char *done = text.bytes, *end = text.bytes + text.size;
    for (const char *at = done; at < end && added->tokens.count > 0;) {
        const lehr_added_token *token =
            added->is_first_byte[(uint8_t)*at] ? longest_at(added, lehr_span_between(at, end)) : NULL;
        if (!token) {
            at++;
            continue;
        }
        const lehr_span before = lehr_span_between(done, token->lstrip ? trim_spaces(done, at) : at);
        if (!encode_around_added(t, round + 1, before, tokens) || !append_token(tokens, token->id))
            return false;
        t->is_at_start = false;
        at += token->text.size;
        done = at = token->rstrip ? skip_spaces(at, end) : at;
    }
    return encode_around_added(t, round + 1, lehr_span_between(done, end), tokens);
}

static bool encode_bytes(lehr_span text, lehr_store *tokens) {
    bool ok = true;
    for (size_t i = 0; ok && i < text.size; i++)
        ok = append_token(tokens, (uint8_t)text.bytes[i]);
    return ok;
}

bool lehr_encode_part(lehr_tokenizer *t, lehr_span text, bool is_at_start, lehr_store *tokens) {
    if (!t->path)
        return encode_bytes(text, tokens);
    t->is_at_start = is_at_start;
    const bool ok = encode_around_added(t, 0, text, tokens);
    lehr_store_clear(t->normalized[0]);
    lehr_store_clear(t->normalized[1]);
    return ok && !lehr_failed(t->context);
}

bool lehr_encode_into(lehr_tokenizer *t, lehr_span text, lehr_store *tokens) {
    return lehr_store_append(tokens, t->before.at, (size_t)t->before.count * sizeof(int32_t)) &&
           lehr_encode_part(t, text, true, tokens) &&
           lehr_store_append(tokens, t->after.at, (size_t)t->after.count * sizeof(int32_t));
}

/* The public calls. */

static bool can_encode(const lehr_tokenizer *t, lehr_span text, const lehr_tensor *ids) {
    if (!ids || lehr_tensor_dtype(ids) != LEHR_I64)
        return lehr_fail(t->context, LEHR_ERROR_ARGUMENT, "encode: pass a tensor of i64 for the ids");
    const size_t valid = t->path ? lehr_utf8_valid_bytes(text.bytes, text.size) : text.size;
    if (valid < text.size)
        lehr_fail(t->context, LEHR_ERROR_VALUE,
                  "encode: byte %zu of the text is 0x%02X, which is not UTF-8; convert it", valid,
                  (uint8_t)text.bytes[valid]);
    return !lehr_failed(t->context);
}

static void widen_into(lehr_tensor *ids, lehr_span tokens) {
    const int64_t count = (int64_t)(tokens.size / sizeof(int32_t));
    if (!lehr_stack(ids, count, LEHR_SCALAR))
        return;
    int64_t *wide = lehr_tensor_data(ids);
    for (int64_t i = 0; i < count; i++)
        wide[i] = ((const int32_t *)tokens.bytes)[i];
}

lehr_status lehr_encode(lehr_tokenizer *t, const char *utf8, size_t bytes, lehr_tensor *ids) {
    if (!t) {
        lehr_fail(lehr_tensor_context(ids), LEHR_ERROR_ARGUMENT, "encode: the tokenizer is NULL; read one first");
        return lehr_take_status(lehr_tensor_context(ids));
    }
    const lehr_span text = {utf8 ? utf8 : "", utf8 ? bytes : 0};
    if (can_encode(t, text, ids) && lehr_encode_into(t, text, t->encoded) && lehr_store_finish(t->encoded))
        widen_into(ids, t->encoded->span);
    lehr_store_clear(t->encoded);
    return lehr_take_status(t->context);
}

static lehr_span text_of(const lehr_tokenizer *t, int64_t id) {
    return id >= 0 && id < t->vocab_size && t->texts[id].size > 0 ? t->texts[id] : (lehr_span){"", 0};
}

const char *lehr_decode(lehr_tokenizer *t, const int64_t *ids, int64_t count, size_t *bytes) {
    if (!t || lehr_failed(t->context))
        return NULL;
    size_t size = 0;
    for (int64_t i = 0; i < count; i++)
        size += text_of(t, ids[i]).size;
    lehr_arena_reset(&t->decoded);
    char *text = LEHR_NEW(&t->decoded, char, size + 1), *end = text;
    for (int64_t i = 0; text && i < count; i++)
        end = mempcpy(end, text_of(t, ids[i]).bytes, text_of(t, ids[i]).size);
    if (bytes)
        *bytes = text ? size : 0;
    return text;
}
