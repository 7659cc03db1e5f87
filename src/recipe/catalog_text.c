/* The text that a recipe can name, with its tokenizer and its chat template. */
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/integers.h"
#include "data/chat/chat.h"
#include "data/release_0_1.h"
#include "data/tokenizer/tokenizer.h"
#include "recipe/data_source.h"
#include "recipe/published.h"
#include "runtime/context.h"
#include "train/messages.h"

enum { DEFAULT_TEXT_LENGTH = 256 };

/* Uses a stored run's own tokenizer; else the one at `path`, which may be NULL; else the pretrained model's. */
static void choose_tokenizer(lehr_run_plan *plan, const char *path) {
    lehr_context *context = plan->context;
    if (plan->record.resolved)
        path = lehr_record_path(&context->arena, &plan->record, LEHR_TOKENIZER_FILE);
    else if (!path)
        path = lehr_published_tokenizer(plan);
    else if (strcmp(path, "bytes") == 0 && !lehr_is_file(path) && !lehr_is_folder(path))
        path = NULL;
    plan->tokenizer_path = path;
    plan->tokenizer = !path                ? lehr_byte_tokenizer(context)
                      : plan->reads_as_0_1 ? lehr_read_tokenizer_0_1(context, path)
                                           : lehr_read_tokenizer(context, path);
}

static bool is_chat(lehr_setting *data) {
    const char *name = lehr_kind_name(data);
    return name && strcasecmp(name, "chat") == 0;
}

int64_t lehr_get_max_length(const lehr_run_plan *plan, lehr_setting *data) {
    const int64_t positions = plan->positions > 0 ? plan->positions : INT32_MAX;
    const int64_t fallback = is_chat(data) ? lehr_min(LEHR_DEFAULT_CHAT_LENGTH, positions) : DEFAULT_TEXT_LENGTH;
    return lehr_get_integer(data, "max_length", fallback, 1, INT32_MAX);
}

/* Ends the reading of keys, and chooses the tokenizer. A prediction needs nothing more of the data. */
static bool prepare(lehr_data_source *s, int64_t max_length, const char *example_path) {
    lehr_run_plan *plan = s->plan;
    const char *tokenizer = lehr_get_path(s->section, "tokenizer", NULL);
    if (plan->positions > 0 && max_length > plan->positions)
        lehr_refuse_setting(s->section,
                            "data.max_length is %" PRId64 ", but model.n_positions is %" PRId64
                            "; lower the first or raise the second",
                            max_length, plan->positions);
    plan->skips_data = plan->request.purpose == LEHR_TO_PREDICT;
    if (!(plan->skips_data ? lehr_no_other_keys(s->section) : lehr_has_its_keys(s, example_path)))
        return false;
    choose_tokenizer(plan, tokenizer);
    lehr_skip_training_data(s);
    return !lehr_failed(plan->context);
}

/* Plain text. */

typedef lehr_dataset *text_reader(lehr_context *context, const char *path, const lehr_text_options *options);

static void use_text(lehr_data_source *s, lehr_text_options options, text_reader *read) {
    lehr_run_plan *plan = s->plan;
    options.pack = lehr_get_flag(s->section, "pack", false);
    if (!prepare(s, options.max_length, options.field ? "documents.jsonl" : "/usr/share/common-licenses/GPL-3") ||
        plan->skips_data)
        return;
    options.tokenizer = plan->tokenizer;
    lehr_dataset *train = read(plan->context, s->path, &options);
    lehr_use_data(s, train, s->eval_path ? read(plan->context, s->eval_path, &options) : NULL,
                  options.field && !options.pack ? LEHR_HOLD_OUT_END : LEHR_HOLD_OUT_END_OF_STREAM);
}

/* The end of the text is held out, since a random passage would be too similar to its neighbours. */
void lehr_build_text(lehr_run_plan *plan, lehr_setting *section) {
    lehr_data_source s = lehr_get_file_keys(plan, section, false);
    lehr_text_options options = {.max_length = lehr_get_max_length(plan, section)};
    options.min_length = lehr_get_integer(section, "min_length", (options.max_length + 1) / 2, 1, options.max_length);
    use_text(&s, options, plan->reads_as_0_1 ? lehr_text_dataset_0_1 : lehr_text_dataset);
}

void lehr_build_jsonl(lehr_run_plan *plan, lehr_setting *section) {
    lehr_data_source s = lehr_get_file_keys(plan, section, true);
    lehr_text_options options = {.max_length = lehr_get_max_length(plan, section)};
    options.field = lehr_get_text(section, "field", "text");
    use_text(&s, options, lehr_jsonl_dataset);
}

/* Conversations. */

static lehr_chat_options get_chat_keys(lehr_setting *section) {
    lehr_chat_options options = {.path = lehr_get_path(section, "template", NULL)};
    options.date = lehr_get_text(section, "date", NULL);
    return options;
}

static bool choose_template(lehr_run_plan *plan, lehr_chat_options options) {
    if (plan->record.resolved)
        options.path = lehr_record_path(&plan->context->arena, &plan->record, LEHR_CHAT_TEMPLATE_FILE);
    plan->chat = lehr_read_chat_template(plan->context, plan->tokenizer, &options);
    return plan->chat != NULL;
}

/* A run that is resumed on another day must have the same tokens. */
static void pin_date(const lehr_chat_template *chat, lehr_setting *section) {
    static const char function[] = "strftime_now";
    char date[32];
    if (lehr_is_set(section, "date") || !memmem(chat->source.bytes, chat->source.size, function, strlen(function)) ||
        strftime(date, sizeof date, LEHR_DATE_FORMAT, &chat->jinja.date) == 0)
        return;
    lehr_setting *setting = lehr_put_setting(section, "date", section->where);
    if (setting)
        setting->text = lehr_arena_string(&chat->context->arena, date);
}

static void describe_template(const lehr_chat_template *chat) {
    if (chat->is_plain)
        lehr_say(chat->context, "the model has no chat template, so it learns a plain one, with \"User:\" and "
                                "\"Assistant:\"; data.template names another");
    if (lehr_end_of_turn(chat) < 0)
        lehr_warn(chat->context,
                  "the chat template in %s ends a turn with no token of its own, so lehr predict cannot tell where an "
                  "answer ends; use one that writes eos_token",
                  chat->jinja.name);
}

void lehr_build_chat(lehr_run_plan *plan, lehr_setting *section) {
    lehr_data_source s = lehr_get_file_keys(plan, section, true);
    const int64_t max_length = lehr_get_max_length(plan, section);
    const lehr_chat_options options = get_chat_keys(section);
    if (!prepare(&s, max_length, "conversations.jsonl") || !choose_template(plan, options) || plan->skips_data)
        return;
    pin_date(plan->chat, section);
    lehr_dataset *train = lehr_chat_dataset(plan->context, s.path, plan->chat, max_length);
    lehr_dataset *eval = s.eval_path ? lehr_chat_dataset(plan->context, s.eval_path, plan->chat, max_length) : NULL;
    lehr_use_data(&s, train, eval, LEHR_HOLD_OUT_BY_HASH);
    if (!plan->record.resolved && !lehr_failed(plan->context))
        describe_template(plan->chat);
}

void lehr_load_run_tokenizer(lehr_run_plan *plan) {
    lehr_setting *data = lehr_get_section(plan->recipe, "data");
    choose_tokenizer(plan, NULL);
    if (data && is_chat(data) && !lehr_failed(plan->context))
        choose_template(plan, get_chat_keys(data));
}
