/* Warnings, and the detail that LEHR_LOG turns on. */
#ifndef LEHR_BASE_LOG_H
#define LEHR_BASE_LOG_H

#include <stdarg.h>

#include <lehr/context.h>

typedef enum {
    LEHR_LOG_RECOMPILES,   /* each new program, and what changed */
    LEHR_LOG_GRAPH_BREAKS, /* each place that reads a value mid-step */
    LEHR_LOG_GRAPH,        /* the graph as recorded, and after each pass */
    LEHR_LOG_KERNELS,      /* the fused schedule */
    LEHR_LOG_CODE,         /* the generated C */
    LEHR_LOG_COMPILER,     /* the C compiler's command and output, and the disk cache */
    LEHR_LOG_PROFILE,      /* each kernel's time, when a program is freed */
    LEHR_LOG_TOPIC_COUNT,
} lehr_log_topic;

typedef struct {
    lehr_log_writer *writer; /* NULL for standard error */
    void *user;
    unsigned topics;
} lehr_logger;

/* Reads LEHR_LOG, and warns of names that it does not know. */
lehr_logger lehr_logger_from_environment(void);

/* Hands a finished message to the logger's writer. */
void lehr_pass_message(const lehr_logger *logger, const char *message);

static inline bool lehr_logs(const lehr_logger *logger, lehr_log_topic topic) { return logger->topics >> topic & 1U; }
/* Writes a message of any length, if its topic is on. */
void lehr_log_detail(const lehr_logger *logger, lehr_log_topic topic, const char *format, ...) LEHR_PRINTF(3);
/* Like lehr_log_detail, but always one line, even if a user's names hold control characters. */
void lehr_log_line(const lehr_logger *logger, lehr_log_topic topic, const char *format, ...) LEHR_PRINTF(3);
/* Writes one line. */
void lehr_log_warning(const lehr_logger *logger, const char *format, ...) LEHR_PRINTF(2);
void lehr_log_vwarning(const lehr_logger *logger, const char *format, va_list arguments);

#endif
