#include "train/messages.h"

#include <string.h>

#include <lehr/dist.h>

#include "runtime/context.h"

void lehr_say(lehr_context *context, const char *format, ...) {
    char line[LEHR_MESSAGE_BYTES] = "lehr: ";
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line + strlen(line), sizeof line - strlen(line), format, arguments);
    va_end(arguments);
    lehr_make_printable(line);
    if (lehr_rank(context) == 0)
        lehr_pass_message(&context->logger, line);
}
