/* Finding a tokenizer's chat template, and the special tokens that it may name. */
#include <fnmatch.h>
#include <string.h>

#include "data/chat/chat.h"
#include "data/formats/text_file.h"
#include "data/tokenizer/tokenizer.h"
#include "runtime/context.h"

enum { MAX_TEMPLATE_BYTES = 1 << 20 };

/* It needs no token but the one that ends a document, which a base model knows already. */
static const char plain_template[] = "{{ bos_token }}{% for message in messages %}"
                                     "{{ message.role | capitalize + ':\\n' + message.content + eos_token + '\\n' }}"
                                     "{% endfor %}{% if add_generation_prompt %}{{ 'Assistant:\\n' }}{% endif %}";
/* Where bytes are the tokens: ASCII's "end of text", since an answer may hold line feeds. */
static const char end_of_bytes[] = "\x03";

static void release(void *resource) {
    lehr_chat_template *chat = resource;
    json_decref(chat->special_tokens);
    lehr_arena_release(&chat->scratch);
}

/* NULL if there is no such file. */
static const char *beside_tokenizer(const lehr_chat_template *chat, const char *name) {
    const char *own = chat->tokenizer->path;
    const char *path =
        own ? lehr_format(&chat->context->arena, "%.*s%s", (int)(lehr_file_name(own) - own), own, name) : NULL;
    return path && lehr_is_file(path) ? path : NULL;
}

static void name_token(lehr_chat_template *chat, const char *name, lehr_span text) {
    if (json_object_set_new(chat->special_tokens, name, json_stringn_nocheck(text.bytes, text.size)) != 0)
        lehr_error_no_memory(&chat->context->error, text.size);
}

static void name_special_tokens(lehr_chat_template *chat, json_t *config) {
    const lehr_tokenizer *t = chat->tokenizer;
    if (t->end_token != LEHR_NO_TOKEN)
        name_token(chat, "eos_token", t->path ? t->texts[t->end_token] : lehr_span_of(end_of_bytes));
    for (void *at = json_object_iter(config); at; at = json_object_iter_next(config, at)) {
        const json_t *token = json_object_iter_value(at);
        const char *text = json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);
        if (text && fnmatch("*_token", json_object_iter_key(at), 0) == 0)
            name_token(chat, json_object_iter_key(at), lehr_span_of(text));
    }
}

/* A string, or a list of templates with names. NULL if there is none. */
static const char *template_in_config(const json_t *config) {
    const json_t *templates = json_object_get(config, "chat_template");
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *named = json_array_get(templates, i);
        const char *name = json_string_value(json_object_get(named, "name"));
        if (name && strcmp(name, "default") == 0)
            return json_string_value(json_object_get(named, "template"));
    }
    return json_string_value(templates);
}

static bool parse(lehr_chat_template *chat, const char *name, lehr_span source) {
    lehr_arena *arena = &chat->context->arena;
    chat->source = (lehr_span){lehr_arena_copy(arena, source.bytes, source.size), source.size};
    name = lehr_arena_string(arena, name);
    return !lehr_failed(chat->context) && lehr_parse_jinja(&chat->jinja, arena, name, chat->source);
}

static bool parse_file(lehr_chat_template *chat, const char *path) {
    lehr_span source;
    lehr_store *file = lehr_read_text(chat->context, path, MAX_TEMPLATE_BYTES, &source);
    const bool ok = file && lehr_require_utf8(chat->context, path, source) && parse(chat, path, source);
    lehr_store_clear(file);
    return ok;
}

/* As in Transformers, a file of its own wins over the tokenizer's config. */
static bool read_template(lehr_chat_template *chat, const char *path) {
    const char *config_path = beside_tokenizer(chat, "tokenizer_config.json");
    json_t *config = config_path ? lehr_read_python_json(chat->context, config_path) : NULL;
    name_special_tokens(chat, config);
    path = path ? path : beside_tokenizer(chat, LEHR_CHAT_TEMPLATE_FILE);
    const char *in_config = template_in_config(config);
    chat->is_plain = !path && !in_config;
    if (chat->is_plain && !json_object_get(chat->special_tokens, "eos_token"))
        lehr_fail(chat->context, LEHR_ERROR_FILE,
                  "%s has neither a chat template nor an end token; name a Jinja file with data.template",
                  chat->tokenizer->path);
    const bool ok = path        ? parse_file(chat, path)
                    : in_config ? parse(chat, config_path, lehr_span_of(in_config))
                                : parse(chat, "lehr", lehr_span_of(plain_template));
    json_decref(config);
    return ok;
}

/* The time is midnight, so that a conversation has the same tokens all day. */
static bool set_date(lehr_chat_template *chat, const char *date) {
    struct tm day = {0};
    const char *rest = date ? strptime(date, LEHR_DATE_FORMAT, &day) : "";
    if (!rest || *rest)
        return lehr_fail(chat->context, LEHR_ERROR_ARGUMENT, "the date is \"%.40s\"; write it as in 2025-12-31", date);
    if (!date)
        (void)localtime_r(&(time_t){time(NULL)}, &day);
    day.tm_hour = day.tm_min = day.tm_sec = 0;
    chat->jinja.date = day;
    return true;
}

lehr_chat_template *lehr_read_chat_template(lehr_context *context, lehr_tokenizer *tokenizer,
                                            const lehr_chat_options *options) {
    const lehr_chat_options o = options ? *options : (lehr_chat_options){0};
    if (!tokenizer)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "read_chat_template: the tokenizer is NULL; read one first");
    lehr_store *encoded = lehr_store_create(context, "the conversation");
    lehr_chat_template *chat = encoded && tokenizer ? LEHR_NEW(&context->arena, lehr_chat_template, 1) : NULL;
    if (!chat)
        return NULL;
    *chat = (lehr_chat_template){context, tokenizer, .special_tokens = json_object(),
                                 .scratch = {.error = &context->error}, .encoded = encoded};
    if (!chat->special_tokens)
        lehr_error_no_memory(&context->error, sizeof *chat);
    const bool ok = lehr_defer(context, release, chat) && read_template(chat, o.path) && set_date(chat, o.date) &&
                    lehr_probe_template(chat);
    return ok ? chat : NULL;
}

int64_t lehr_end_of_turn(const lehr_chat_template *chat) { return chat ? chat->end_of_turn : LEHR_NO_TOKEN; }
