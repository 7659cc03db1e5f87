/* Conversations, each in one line of JSON. */
#include <inttypes.h>

#include "base/integers.h"
#include "data/chat/chat.h"
#include "data/datasets/passages.h"
#include "data/formats/jsonl.h"

typedef struct {
    lehr_context *context;
    lehr_chat_template *chat;
    int64_t max_length;
    lehr_store *tokens, *list;
    int64_t count;
    /* Of the conversations that are too long. */
    int64_t cut_count, dropped_count, first_cut_line, longest;
} reader;

static bool has_target(const int32_t *tokens, int64_t length) {
    for (int64_t i = 1; i <= length; i++)
        if (tokens[i] >= 0)
            return true;
    return false;
}

static bool read_conversation(void *user, json_t *conversation, int64_t line) {
    reader *r = user;
    lehr_chat_tokens tokens;
    if (!lehr_encode_conversation(r->chat, conversation, &tokens))
        return lehr_locate_error_at_line(r->context, r->tokens->name, line);
    const lehr_passage passage = {(int64_t)(r->tokens->span.size / sizeof(int32_t)),
                                  lehr_min(tokens.count - 1, r->max_length)};
    r->count++;
    r->longest = lehr_max(r->longest, tokens.count - 1);
    if (has_target(tokens.at + passage.length, tokens.count - 1 - passage.length) && r->cut_count++ == 0)
        r->first_cut_line = line;
    if (!has_target(tokens.at, passage.length)) {
        r->dropped_count++;
        return true;
    }
    return lehr_store_append(r->tokens, tokens.at, (size_t)(passage.length + 1) * sizeof(int32_t)) &&
           lehr_store_append(r->list, &passage, sizeof passage);
}

static bool report_lengths(const reader *r) {
    const char *path = r->tokens->name;
    if (r->count == 0)
        return lehr_fail(r->context, LEHR_ERROR_FILE, "%s has no conversation; write one on each line", path);
    if (r->dropped_count == r->count)
        return lehr_fail(r->context, LEHR_ERROR_FILE,
                         "no answer in %s starts within max_length, which is %" PRId64 " tokens; raise it to %" PRId64,
                         path, r->max_length, r->longest);
    if (r->cut_count > 0)
        lehr_warn(r->context,
                  "%s: %" PRId64 " of %" PRId64 " conversations, first on line %" PRId64 ", are cut off after %" PRId64
                  " tokens, and %" PRId64 " of those keep no answer and are left out; max_length=%" PRId64 " keeps all",
                  path, r->cut_count, r->count, r->first_cut_line, r->max_length, r->dropped_count, r->longest);
    return true;
}

lehr_dataset *lehr_chat_dataset(lehr_context *context, const char *path, lehr_chat_template *chat, int64_t max_length) {
    if (!chat || !path) {
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "chat_dataset: the path or the template is NULL; pass both");
        return NULL;
    }
    lehr_text_options options = {chat->tokenizer, .max_length = max_length ? max_length : LEHR_DEFAULT_CHAT_LENGTH};
    if (!lehr_complete_text_options(context, &options, &options))
        return NULL;
    reader r = {context, chat, .max_length = options.max_length};
    r.tokens = lehr_store_create(context, path);
    r.list = lehr_store_create(context, path);
    if (!r.tokens || !r.list || !lehr_read_jsonl(context, path, 0, read_conversation, &r) ||
        !lehr_store_finish(r.tokens) || !lehr_store_finish(r.list) || !report_lengths(&r))
        return NULL;
    return lehr_passage_dataset(&(lehr_passages){r.tokens, r.tokens->span, sizeof(int32_t), r.list}, &options);
}
