#include "data/json_file.h"

#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "runtime/context.h"

enum { MAX_FILE_BYTES = 256 << 20 };

json_t *lehr_read_json_object(lehr_context *context, const char *path) {
    static const char byte_order_mark[] = "\ufeff";
    size_t size = 0;
    char *text = lehr_failed(context) ? NULL : lehr_read_file(path, MAX_FILE_BYTES, &size, &context->error);
    if (!text)
        return NULL;
    const size_t skipped = strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0 ? strlen(byte_order_mark) : 0;
    json_error_t error;
    json_t *root = json_loadb(text + skipped, size - skipped, JSON_REJECT_DUPLICATES, &error);
    free(text);
    if (json_is_object(root))
        return root;
    lehr_fail(context, LEHR_ERROR_FILE, "%s:%d: this is no JSON object in UTF-8 (%s); correct it, or fetch it again",
              path, root ? 1 : error.line, root ? "it is a list" : error.text);
    json_decref(root);
    return NULL;
}
