#include "base/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

static const char *const topic_names[LEHR_LOG_TOPIC_COUNT] = {
    [LEHR_LOG_RECOMPILES] = "recompiles",
    [LEHR_LOG_GRAPH_BREAKS] = "graph_breaks",
    [LEHR_LOG_GRAPH] = "graph",
    [LEHR_LOG_KERNELS] = "kernels",
    [LEHR_LOG_CODE] = "code",
    [LEHR_LOG_COMPILER] = "compiler",
    [LEHR_LOG_PROFILE] = "profile",
};

void lehr_pass_message(const lehr_logger *logger, const char *message) {
    if (logger->writer)
        logger->writer(logger->user, message);
    else
        (void)fprintf(stderr, "%s\n", message);
}

/* Gives the bytes that the whole message takes. */
static size_t format_message(char *room, size_t size, const char *label, const char *format, va_list arguments) {
    const size_t start = (size_t)snprintf(room, size, "lehr: %s: ", label);
    va_list again;
    va_copy(again, arguments);
    const int length = vsnprintf(room + start, size - start, format, again);
    va_end(again);
    return start + (length > 0 ? (size_t)length : 0) + 1;
}

/* If memory is short, a long message is cut. */
static void write_message(const lehr_logger *logger, const char *label, bool one_line, const char *format,
                          va_list arguments) {
    char beginning[LEHR_MESSAGE_BYTES];
    const size_t size = format_message(beginning, sizeof beginning, label, format, arguments);
    char *whole = size > sizeof beginning ? malloc(size) : NULL, *message = whole ? whole : beginning;
    if (whole)
        format_message(whole, size, label, format, arguments);
    (one_line ? lehr_make_printable : lehr_make_lines_printable)(message);
    lehr_pass_message(logger, message);
    free(whole);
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
