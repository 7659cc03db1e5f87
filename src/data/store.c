#include "data/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/files.h"
#include "base/sanitizer.h"
#include "runtime/context.h"

enum { MEMORY_LIMIT = 256 << 20, FIRST_CAPACITY = 4096 };

/* The rest of a mapping's last page can be read, and would hide from ASan a reader that goes too far. */
static void mark_slack(const lehr_store *store, void (*mark)(void *start, size_t bytes)) {
    mark((char *)store->mapping + store->span.size, -store->span.size % (size_t)getpagesize());
}

void lehr_store_clear(lehr_store *store) {
    if (!store)
        return;
    if (store->mapping) {
        mark_slack(store, lehr_unpoison);
        (void)munmap(store->mapping, store->span.size);
    }
    if (store->file)
        (void)fclose(store->file);
    lehr_memory_release(&store->memory);
    *store = (lehr_store){store->context, store->name, {"", 0}, .memory_limit = store->memory_limit};
}

static void release(void *store) { lehr_store_clear(store); }

lehr_store *lehr_store_create(lehr_context *context, const char *name) {
    lehr_store *store = lehr_failed(context) ? NULL : LEHR_NEW(&context->arena, lehr_store, 1);
    if (!store)
        return NULL;
    *store = (lehr_store){context, lehr_arena_string(&context->arena, name), {"", 0}, .memory_limit = MEMORY_LIMIT};
    return store->name && lehr_defer(context, release, store) ? store : NULL;
}

static bool map_file(lehr_store *store) {
    if (store->span.size == 0)
        return true;
    void *mapping = mmap(NULL, store->span.size, PROT_READ, MAP_PRIVATE, fileno(store->file), 0);
    if (mapping == MAP_FAILED)
        return lehr_file_error(&store->context->error, "map", store->name, errno);
    store->span.bytes = store->mapping = mapping;
    mark_slack(store, lehr_poison);
    return true;
}

/* Takes the result of open, and closes it on failure. */
static bool adopt_file(lehr_store *store, int descriptor, const char *mode) {
    store->file = descriptor >= 0 ? fdopen(descriptor, mode) : NULL;
    if (!store->file && descriptor >= 0)
        (void)close(descriptor);
    return store->file != NULL;
}

static bool open_file(lehr_store *store) {
    struct stat status;
    const int descriptor = open(store->name, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* waits for no pipe's writer */
    if (!adopt_file(store, descriptor, "rb") || fstat(descriptor, &status) != 0)
        return lehr_file_error(&store->context->error, "read", store->name, errno);
    if (!S_ISREG(status.st_mode))
        return lehr_fail(store->context, LEHR_ERROR_FILE, "%s is %s; name one file that holds the data", store->name,
                         S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
    store->span.size = (size_t)status.st_size;
    return map_file(store);
}

lehr_store *lehr_store_open(lehr_context *context, const char *path) {
    lehr_store *store = lehr_store_create(context, path ? path : "");
    if (store && open_file(store))
        return store;
    lehr_store_clear(store);
    return NULL;
}

bool lehr_store_is_intact(const lehr_store *store, lehr_context *context) {
    struct stat status;
    if (store->mapping && fstat(fileno(store->file), &status) == 0 && (size_t)status.st_size < store->span.size)
        return lehr_fail(context, LEHR_ERROR_FILE,
                         "%s has become shorter than its %zu bytes; leave it as it is during a run", store->name,
                         store->span.size);
    return true;
}

/* /tmp is often memory itself. */
static const char *temporary_folder(void) { return lehr_temporary_parent("/var/tmp"); }

static bool refuse_spill(const lehr_store *store) {
    return lehr_fail(store->context, LEHR_ERROR_FILE,
                     "cannot unpack %s into %s: %s; set TMPDIR to a folder with room for it", store->name,
                     temporary_folder(), strerror(errno));
}

static bool write_file(lehr_store *store, const void *bytes, size_t size) {
    return size == 0 || fwrite(bytes, 1, size, store->file) == size || refuse_spill(store);
}

static bool spill(lehr_store *store) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/lehr-XXXXXX", temporary_folder());
    const int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor >= 0)
        (void)unlink(path);
    if (!adopt_file(store, descriptor, "w+b"))
        return refuse_spill(store);
    const bool ok = write_file(store, store->memory.bytes, store->span.size);
    lehr_memory_release(&store->memory);
    store->span.bytes = "";
    return ok;
}

static bool write_memory(lehr_store *store, const void *bytes, size_t size) {
    const int64_t used = (int64_t)store->span.size, needed = used + (int64_t)size;
    if (needed > store->memory.capacity) {
        int64_t ample = FIRST_CAPACITY;
        while (ample < needed) /* a power of two, like the limit, so that the last move is of half of that */
            ample *= 2;
        if (!lehr_memory_reserve(&store->memory, ample, used, &store->context->error))
            return false;
        store->span.bytes = store->memory.bytes;
        lehr_poison(store->memory.bytes + used, (size_t)(ample - used));
    }
    lehr_unpoison(store->memory.bytes + used, size);
    memcpy(store->memory.bytes + used, bytes, size);
    return true;
}

bool lehr_store_append(lehr_store *store, const void *bytes, size_t size) {
    if (size == 0)
        return true;
    if (!store->file && store->span.size + size > store->memory_limit && !spill(store))
        return false;
    const bool ok = store->file ? write_file(store, bytes, size) : write_memory(store, bytes, size);
    store->span.size += ok ? size : 0;
    return ok;
}

bool lehr_store_finish(lehr_store *store) {
    return !store->file || (fflush(store->file) == 0 ? map_file(store) : refuse_spill(store));
}
