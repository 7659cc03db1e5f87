/* From messages to tokens. The text is encoded whole, as in Transformers, and then the assistant's tokens are found in
 * it: they are what the template's loop writes for an assistant's message, from the header to the end of turn. */
#include <string.h>

#include "base/integers.h"
#include "base/utf8.h"
#include "data/chat/chat.h"
#include "data/datasets/passages.h"
#include "data/jinja/values.h"
#include "data/tokenizer/tokenizer.h"
#include "runtime/context.h"

static bool has_role(const json_t *message, const char *role) {
    const char *own = json_string_value(json_object_get(message, "role"));
    return own && strcmp(own, role) == 0;
}

static bool is_assistants(const json_t *message) { return has_role(message, "assistant"); }

/* Checks. */

/* A misspelt "assistant" would silently not be trained on. */
static bool check_message(lehr_context *context, const json_t *message, size_t number) {
    static const char *const roles[] = {"system", "user", "assistant", "tool", "developer", "ipython"};
    const char *role = json_string_value(json_object_get(message, "role"));
    if (!role)
        return lehr_fail(context, LEHR_ERROR_FILE,
                         "message %zu has no string \"role\"; write each as {\"role\": \"user\", \"content\": \"...\"}",
                         number);
    bool is_known = false;
    for (int i = 0; i < LEHR_LENGTH(roles); i++)
        is_known |= has_role(message, roles[i]);
    if (!is_known)
        return lehr_fail(context, LEHR_ERROR_FILE,
                         "message %zu has the role \"%.40s\"; use system, user, assistant or tool", number, role);
    return json_is_string(json_object_get(message, "content")) ||
           json_array_size(json_object_get(message, "tool_calls")) > 0 ||
           lehr_fail(context, LEHR_ERROR_FILE, "message %zu has no string \"content\"; give it its text in quotes",
                     number);
}

/* NULL on failure. */
static json_t *messages_of(lehr_context *context, json_t *conversation) {
    json_t *messages = json_object_get(conversation, "messages");
    if (json_array_size(messages) == 0)
        lehr_fail(context, LEHR_ERROR_FILE,
                  "there is no list of \"messages\"; write {\"messages\": [{\"role\": \"user\", \"content\": \"...\"}, "
                  "{\"role\": \"assistant\", \"content\": \"...\"}]}");
    for (size_t i = 0; i < json_array_size(messages) && !lehr_failed(context); i++)
        check_message(context, json_array_get(messages, i), i + 1);
    return lehr_failed(context) ? NULL : messages;
}

/* Rendering and encoding. Both keep their results in the scratch arena. */

static bool render(lehr_chat_template *chat, json_t *messages, json_t *tools, bool to_answer, lehr_jinja_output *out) {
    json_t *variables = json_pack("{s:O, s:O?, s:n, s:b}", "messages", messages, "tools", tools, "documents",
                                  "add_generation_prompt", to_answer);
    if (json_object_update_missing(variables, chat->special_tokens) != 0 ||
        json_object_size(variables) <= json_object_size(chat->special_tokens))
        lehr_error_no_memory(&chat->context->error, sizeof *out);
    const bool ok = lehr_render_jinja(&chat->jinja, variables, &chat->scratch, out);
    json_decref(variables);
    return ok;
}

/* Valid until the next call; empty on failure. */
static lehr_chat_tokens encode_briefly(lehr_chat_template *chat, lehr_span text, bool is_at_start) {
    lehr_store_clear(chat->encoded);
    if (!lehr_encode_part(chat->tokenizer, text, is_at_start, chat->encoded) || !lehr_store_finish(chat->encoded))
        return (lehr_chat_tokens){0};
    return (lehr_chat_tokens){(int32_t *)chat->encoded->span.bytes,
                              (int64_t)(chat->encoded->span.size / sizeof(int32_t))};
}

static bool encode(lehr_chat_template *chat, lehr_span text, lehr_chat_tokens *tokens) {
    *tokens = encode_briefly(chat, text, true);
    tokens->at = lehr_arena_copy(&chat->scratch, tokens->at, (size_t)tokens->count * sizeof *tokens->at);
    return !lehr_failed(chat->context);
}

/* The assistant's tokens. */

static size_t common_bytes(lehr_span a, lehr_span b) {
    size_t count = 0;
    while (count < a.size && count < b.size && a.bytes[count] == b.bytes[count])
        count++;
    while (count > 0 && count < a.size && lehr_utf8_continues(a.bytes[count]))
        count--;
    return count;
}

/* Without the header, and without the white space between turns. */
static lehr_span answer_in(const lehr_chat_template *chat, lehr_span text, const lehr_jinja_pass *pass) {
    const lehr_span turn = lehr_span_between(text.bytes + pass->start, text.bytes + pass->end);
    const char *header = memmem(turn.bytes, turn.size, chat->header.bytes, chat->header.size);
    const char *start = header ? header + chat->header.size : turn.bytes + common_bytes(turn, chat->header);
    return lehr_strip_end(lehr_span_between(start, turn.bytes + turn.size), (lehr_span){0});
}

/* A place in the text where a token starts, and from which the rest encodes as it does within the whole. */
typedef struct {
    const char *byte;
    int64_t token;
} cut;

/* How many of the tokens lie wholly before `place`. The text up to there may end in other tokens than it has within the
 * whole, so those are compared by their bytes. */
static int64_t tokens_before(lehr_chat_template *chat, lehr_chat_tokens all, cut from, const char *place) {
    const lehr_chat_tokens part = encode_briefly(chat, lehr_span_between(from.byte, place), from.token == 0);
    const lehr_span *texts = chat->tokenizer->texts;
    int64_t same = 0;
    while (same < part.count && from.token + same < all.count && part.at[same] == all.at[from.token + same])
        same++;
    size_t left = 0;
    for (int64_t i = same; i < part.count; i++)
        left += texts[part.at[i]].size;
    int64_t count = from.token + same;
    while (count < all.count && left > 0 && texts[all.at[count]].size <= left)
        left -= texts[all.at[count++]].size;
    return count;
}

/* Gives how many turns it found. Each is encoded from the end of the last, which keeps the cost linear. */
static size_t mark_answers(lehr_chat_template *chat, const lehr_jinja_output *output, lehr_chat_tokens all,
                           bool *is_trained) {
    cut from = {output->text.bytes, 0};
    size_t turns = 0;
    LEHR_EACH (pass, output->passes) {
        if (!is_assistants(pass->item) || output->text.bytes + pass->start < from.byte)
            continue;
        const lehr_span answer = answer_in(chat, output->text, pass);
        const int64_t end = tokens_before(chat, all, from, answer.bytes + answer.size);
        for (int64_t i = tokens_before(chat, all, from, answer.bytes); i < end; i++)
            is_trained[i] = true;
        if (end > 0 && lehr_is_cut_after(chat->tokenizer, answer, all.at[end - 1]))
            from = (cut){answer.bytes + answer.size, end};
        turns++;
    }
    return turns;
}

static size_t count_answers(const json_t *messages) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(messages); i++)
        count += is_assistants(json_array_get(messages, i));
    return count;
}

bool lehr_encode_conversation(lehr_chat_template *chat, json_t *conversation, lehr_chat_tokens *tokens) {
    lehr_arena_reset(&chat->scratch);
    json_t *messages = messages_of(chat->context, conversation);
    if (messages && count_answers(messages) == 0)
        return lehr_fail(chat->context, LEHR_ERROR_FILE,
                         "no message has the role assistant, so there is nothing to learn; add the answer");
    lehr_jinja_output output;
    if (!messages || !render(chat, messages, json_object_get(conversation, "tools"), false, &output) ||
        !encode(chat, output.text, tokens))
        return false;
    bool *is_trained = LEHR_NEW(&chat->scratch, bool, tokens->count);
    if (!is_trained || mark_answers(chat, &output, *tokens, is_trained) < count_answers(messages))
        return lehr_fail(chat->context, LEHR_ERROR_FILE,
                         "the chat template in %s does not write each of the assistant's turns in a loop over the "
                         "messages, so lehr cannot find them; name another with data.template",
                         chat->jinja.name);
    for (int64_t i = 0; i < tokens->count; i++)
        tokens->at[i] = is_trained[i] ? tokens->at[i] : lehr_untrained_token(tokens->at[i]);
    return !lehr_failed(chat->context);
}

/* Prompts. */

static bool fill(lehr_tensor *ids, lehr_chat_tokens tokens) {
    if (!lehr_stack(ids, tokens.count, LEHR_SCALAR))
        return false;
    for (int64_t i = 0; i < tokens.count; i++)
        lehr_tensor_set(ids, i, tokens.at[i]);
    return true;
}

bool lehr_encode_prompt(lehr_chat_template *chat, json_t *conversation, lehr_tensor *ids) {
    lehr_arena_reset(&chat->scratch);
    json_t *messages = messages_of(chat->context, conversation), *asked = json_array();
    if (messages && json_array_extend(asked, messages) != 0)
        lehr_error_no_memory(&chat->context->error, json_array_size(messages));
    while (json_array_size(asked) > 1 && is_assistants(json_array_get(asked, json_array_size(asked) - 1)))
        (void)json_array_remove(asked, json_array_size(asked) - 1);
    lehr_jinja_output output;
    lehr_chat_tokens tokens;
    const bool ok = render(chat, asked, json_object_get(conversation, "tools"), true, &output) &&
                    encode(chat, output.text, &tokens) && fill(ids, tokens);
    json_decref(asked);
    return ok;
}

/* NULL on failure. */
static json_t *conversation_of(lehr_context *context, const lehr_message *messages, int count) {
    json_t *conversation = json_pack("{s:[]}", "messages");
    for (int i = 0; i < count && !lehr_failed(context); i++) {
        const lehr_message m = messages ? messages[i] : (lehr_message){0};
        if (!m.role || !m.content || !lehr_is_utf8(m.role) || !lehr_is_utf8(m.content))
            lehr_fail(context, LEHR_ERROR_ARGUMENT, "message %d lacks a role or a content of UTF-8; convert it", i + 1);
        else if (json_array_append_new(json_object_get(conversation, "messages"),
                                       json_pack("{s:s, s:s}", "role", m.role, "content", m.content)) != 0)
            lehr_error_no_memory(&context->error, strlen(m.content));
    }
    if (!lehr_failed(context))
        return conversation;
    json_decref(conversation);
    return NULL;
}

lehr_status lehr_encode_chat(lehr_chat_template *chat, const lehr_message *messages, int count, lehr_tensor *ids) {
    lehr_context *context = chat ? chat->context : lehr_tensor_context(ids);
    if (!chat || !ids || lehr_tensor_dtype(ids) != LEHR_I64)
        lehr_fail(context, LEHR_ERROR_ARGUMENT, "encode_chat: pass a template, and a tensor of i64 for the ids");
    json_t *conversation = conversation_of(context, messages, count);
    if (chat && conversation)
        lehr_encode_prompt(chat, conversation, ids);
    json_decref(conversation);
    return lehr_take_status(context);
}

/* Probing. */

static const lehr_message probe[] = {{"user", "Hello"}, {"assistant", "Welcome"}};

/* Empty if there is none. */
static lehr_span last_answer(const lehr_jinja_output *output) {
    lehr_span turn = lehr_span_of("");
    LEHR_EACH (pass, output->passes)
        if (is_assistants(pass->item))
            turn = lehr_span_between(output->text.bytes + pass->start, output->text.bytes + pass->end);
    return turn;
}

/* The longest end of the first that starts the second. */
static lehr_span overlap(lehr_span first, lehr_span second) {
    enum { LONGEST_HEADER = 1024 };
    size_t size = (size_t)lehr_min(lehr_min((int64_t)first.size, (int64_t)second.size), LONGEST_HEADER);
    while (memcmp(first.bytes + first.size - size, second.bytes, size) != 0)
        size--;
    return (lehr_span){second.bytes, size};
}

/* A template may write the header whether it is asked to or not. */
static bool find_header(lehr_chat_template *chat, json_t *question, json_t *exchange) {
    json_t *asked = json_object_get(question, "messages");
    lehr_jinja_output plain, prompt, whole;
    if (!render(chat, asked, NULL, false, &plain) || !render(chat, asked, NULL, true, &prompt) ||
        !render(chat, json_object_get(exchange, "messages"), NULL, false, &whole))
        return false;
    if (!memmem(whole.text.bytes, whole.text.size, probe[1].content, strlen(probe[1].content)))
        return lehr_fail(
            chat->context, LEHR_ERROR_FILE,
            "the chat template in %s leaves out a content that is a string; name another with data.template",
            chat->jinja.name);
    const size_t start = common_bytes(prompt.text, plain.text);
    const lehr_span header = start < prompt.text.size ? (lehr_span){prompt.text.bytes + start, prompt.text.size - start}
                                                      : overlap(prompt.text, last_answer(&whole));
    chat->header = (lehr_span){lehr_arena_copy(&chat->context->arena, header.bytes, header.size), header.size};
    return chat->header.bytes != NULL;
}

static bool find_end_of_turn(lehr_chat_template *chat, json_t *exchange) {
    lehr_chat_tokens tokens;
    if (!lehr_encode_conversation(chat, exchange, &tokens))
        return false;
    int32_t last = LEHR_NO_TOKEN;
    for (int64_t i = 0; i < tokens.count; i++)
        last = tokens.at[i] >= 0 ? tokens.at[i] : last;
    const lehr_tokenizer *t = chat->tokenizer;
    const bool is_special = t->path ? last == t->end_token || lehr_is_added_token(t, last) : last < ' ';
    chat->end_of_turn = is_special ? last : LEHR_NO_TOKEN;
    return true;
}

bool lehr_probe_template(lehr_chat_template *chat) {
    json_t *question = conversation_of(chat->context, probe, 1);
    json_t *exchange = conversation_of(chat->context, probe, 2);
    const bool ok = exchange && find_header(chat, question, exchange) && find_end_of_turn(chat, exchange);
    json_decref(question);
    json_decref(exchange);
    return ok;
}
