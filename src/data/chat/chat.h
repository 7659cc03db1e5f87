/* The definition of lehr_chat_template. */
#ifndef LEHR_DATA_CHAT_CHAT_H
#define LEHR_DATA_CHAT_CHAT_H

#include <lehr/chat.h>

#include "data/jinja/jinja.h"
#include "data/store.h"

#define LEHR_CHAT_TEMPLATE_FILE "chat_template.jinja"
#define LEHR_DATE_FORMAT "%Y-%m-%d"

enum { LEHR_DEFAULT_CHAT_LENGTH = 1024 };

struct lehr_chat_template {
    lehr_context *context;
    lehr_tokenizer *tokenizer;
    lehr_span source;
    bool is_plain; /* the model has no template, so this is lehr's own */
    lehr_jinja jinja;
    json_t *special_tokens; /* bos_token and so on */
    lehr_span header;       /* that add_generation_prompt adds */
    int32_t end_of_turn;

    lehr_arena scratch;  /* for the current conversation */
    lehr_store *encoded; /* likewise */
};

/* Valid until the template encodes again. */
typedef struct {
    int32_t *at;
    int64_t count;
} lehr_chat_tokens;

/* A conversation is an object with `messages`, and perhaps `tools`. An error says what is wrong, but not where. */

/* Encodes the whole conversation. Tokens that are not the assistant's are marked with lehr_untrained_token. */
bool lehr_encode_conversation(lehr_chat_template *chat, json_t *conversation, lehr_chat_tokens *tokens);
/* Encodes the conversation without any final assistant turns, and then the start of the assistant's answer. */
bool lehr_encode_prompt(lehr_chat_template *chat, json_t *conversation, lehr_tensor *ids);
/* Finds the template's header and its end-of-turn token, by rendering a test conversation. */
bool lehr_probe_template(lehr_chat_template *chat);

#endif
