#include "base/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static const char *const topic_names[LEHR_LOG_TOPIC_COUNT] = {
    [LEHR_LOG_RECOMPILES] = "recompiles",
    [LEHR_LOG_GRAPH_BREAKS] = "graph_breaks",
    [LEHR_LOG_GRAPH] = "graph",
    [LEHR_LOG_KERNELS] = "kernels",
    [LEHR_LOG_CODE] = "code",
    [LEHR_LOG_COMPILER] = "compiler",
    [LEHR_LOG_PROFILE] = "profile",
};

static void write_message(const lehr_logger *logger, const char *label, bool one_line, const char *format,
                          va_list arguments) {
    lehr_error ignored = {0}; /* a message that memory cannot hold is no reason to fail the work */
    lehr_arena arena = {.error = &ignored};
    lehr_text text = {.arena = &arena};
    lehr_append(&text, "lehr: %s: ", label);
    lehr_vappend(&text, format, arguments);
    if (one_line && text.chars)
        lehr_make_printable(text.chars);
    if (logger->writer)
        logger->writer(logger->user, lehr_string(&text));
    else
        (void)fprintf(stderr, "%s\n", lehr_string(&text));
    lehr_arena_release(&arena);
}

void lehr_log_detail(const lehr_logger *logger, lehr_log_topic topic, const char *format, ...) {
    if (!lehr_logs(logger, topic))
        return;
    va_list arguments;
    va_start(arguments, format);
    write_message(logger, topic_names[topic], false, format, arguments);
    va_end(arguments);
}

void lehr_log_line(const lehr_logger *logger, lehr_log_topic topic, const char *format, ...) {
    if (!lehr_logs(logger, topic))
        return;
    va_list arguments;
    va_start(arguments, format);
    write_message(logger, topic_names[topic], true, format, arguments);
    va_end(arguments);
}

void lehr_log_vwarning(const lehr_logger *logger, const char *format, va_list arguments) {
    write_message(logger, "warning", true, format, arguments);
}

void lehr_log_warning(const lehr_logger *logger, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    lehr_log_vwarning(logger, format, arguments);
    va_end(arguments);
}

static void turn_on(lehr_logger *logger, const char *name, size_t length) {
    char known[LEHR_MESSAGE_BYTES] = "";
    for (int topic = 0; topic < LEHR_LOG_TOPIC_COUNT; topic++) {
        if (strlen(topic_names[topic]) == length && strncmp(name, topic_names[topic], length) == 0) {
            logger->topics |= 1U << topic;
            return;
        }
        const size_t used = strlen(known);
        (void)snprintf(known + used, sizeof known - used, "%s%s", topic ? ", " : "", topic_names[topic]);
    }
    lehr_log_warning(logger, "LEHR_LOG has no topic \"%.*s\"; choose from %s", (int)length, name, known);
}

lehr_logger lehr_logger_from_environment(void) {
    lehr_logger logger = {0};
    const char *rest = getenv("LEHR_LOG");
    while (rest && *(rest += strspn(rest, ", "))) {
        const size_t length = strcspn(rest, ", ");
        turn_on(&logger, rest, length);
        rest += length;
    }
    return logger;
}
