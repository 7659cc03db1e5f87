/* Conversations, in the format that a model's chat template gives them. Part of liblehr_train. docs/language-models.md
 * has more. */
#ifndef LEHR_CHAT_H
#define LEHR_CHAT_H

#include "data.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const char *role; /* "system", "user" or "assistant" */
    const char *content;
} lehr_message;

typedef struct lehr_chat_template lehr_chat_template;

typedef struct {
    const char *path; /* of a Jinja file; default the template beside the tokenizer's file, or else a plain one */
    const char *date; /* for a template that asks for it, as in "2025-12-31"; default today's */
} lehr_chat_options;

/* Reads the tokenizer's chat template. `options` may be NULL. */
lehr_chat_template *lehr_read_chat_template(lehr_context *context, lehr_tokenizer *tokenizer,
                                            const lehr_chat_options *options);
/* The token that ends an assistant's turn; -1 if that has no token of its own. */
int64_t lehr_end_of_turn(const lehr_chat_template *chat);
/* Resizes the i64 tensor `ids` to [T], and fills it as apply_chat_template does with add_generation_prompt. */
lehr_status lehr_encode_chat(lehr_chat_template *chat, const lehr_message *messages, int count, lehr_tensor *ids);

/* Reads a JSONL file in which each line is a conversation with a list of `messages`. Only the assistant's tokens and
 * its end-of-turn token are targets. A conversation is truncated to `max_length` tokens; 0 means 1024. */
lehr_dataset *lehr_chat_dataset(lehr_context *context, const char *path, lehr_chat_template *chat, int64_t max_length);

#ifdef __cplusplus
}
#endif
#endif
