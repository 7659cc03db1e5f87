#include "codegen/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/files.h"
#include "codegen/c_compiler.h"
#include "codegen/disk_cache.h"

enum { WORK_BYTES = 1 << 20 };

/* One call of lehr_library_load. Trouble with the cache has an error of its own, as it does not stop the work. */
typedef struct {
    const char *source;
    lehr_c_compiler compiler;
    lehr_cache_entry entry;
    lehr_error cache_error;
} request;

/* A lehr_library is the dynamic loader's handle. */
static lehr_library *open_object(const char *path) { return dlopen(path, RTLD_NOW | RTLD_LOCAL); }
const void *lehr_library_symbol(const lehr_library *library, const char *name) { return dlsym((void *)library, name); }

void lehr_library_close(lehr_library *library) {
    if (library)
        (void)dlclose(library);
}

static bool has_cache(const request *r) { return r->cache_error.status == LEHR_OK; }

static lehr_library *load_cached(request *r) {
    const lehr_entry_state state = lehr_cache_entry_check(&r->entry, &r->cache_error);
    lehr_library *library = state == LEHR_ENTRY_SOUND ? open_object(r->entry.path) : NULL;
    const char *outcome = library ? "loaded" : state == LEHR_ENTRY_ABSENT ? "building" : "rebuilding the damaged";
    lehr_log_detail(r->compiler.logger, LEHR_LOG_COMPILER, "%s %s", outcome, r->entry.path);
    return library;
}

/* The cache's copy is the one to load: it outlasts the run, so a profiler can still read its symbols. */
static lehr_library *load_through_cache(request *r, const char *object_path) {
    if (!lehr_cache_entry_store(&r->entry, object_path, &r->cache_error))
        return NULL;
    lehr_library *library = open_object(r->entry.path);
    if (!library) {
        lehr_error_set(&r->cache_error, LEHR_ERROR_FILE, "cannot load %s", dlerror());
        (void)unlink(r->entry.path);
    }
    return library;
}

static void report_unloadable(const request *r, const char *folder) {
    lehr_arena *arena = r->compiler.arena;
    struct statvfs disk;
    if (statvfs(folder, &disk) == 0 && (disk.f_flag & ST_NOEXEC))
        lehr_error_set(arena->error, LEHR_ERROR_FILE,
                       "compiled code cannot run from %s, as its disk is mounted noexec; set LEHR_CACHE_DIR to a "
                       "folder of your own on another disk",
                       folder);
    else
        lehr_c_compiler_blame(&r->compiler, lehr_format(arena, "made a library that cannot be loaded (%s)", dlerror()));
}

static lehr_library *build_in(request *r, const char *folder) {
    const char *object_path = lehr_c_compiler_build(&r->compiler, r->source, folder);
    if (!object_path)
        return NULL;
    lehr_library *library = has_cache(r) ? load_through_cache(r, object_path) : NULL;
    if (!library)
        library = open_object(object_path);
    if (!library)
        report_unloadable(r, folder);
    return library;
}

/* 0, or an errno. A full disk is caught here, as it would otherwise pass for a broken compiler. */
static int make_temporary_folder(char folder[PATH_MAX], const char *parent) {
    struct statvfs disk;
    if (statvfs(parent, &disk) == 0 && disk.f_blocks && disk.f_bavail * disk.f_frsize < WORK_BYTES)
        return ENOSPC;
    if (snprintf(folder, PATH_MAX, "%s/lehr-XXXXXX", parent) >= PATH_MAX)
        return ENAMETOOLONG;
    return mkdtemp(folder) ? 0 : errno;
}

static lehr_library *build(request *r) {
    char folder[PATH_MAX];
    const char *chosen = lehr_temporary_parent("");
    const bool has_folder = *chosen == '/' && make_temporary_folder(folder, chosen) == 0;
    const int cause = has_folder ? 0 : make_temporary_folder(folder, "/tmp");
    if (cause) {
        lehr_error_set(r->compiler.arena->error, LEHR_ERROR_FILE,
                       "the C compiler cannot work in /tmp: %s; set TMPDIR to a folder that can be written",
                       strerror(cause));
        return NULL;
    }
    lehr_library *library = build_in(r, folder);
    lehr_error ignored = {0}; /* litter among the temporary files is no reason to refuse a working library */
    lehr_remove_tree(folder, &ignored);
    return library;
}

static lehr_library *load(request *r) {
    lehr_arena names = {.error = &r->cache_error};
    lehr_library *library = NULL;
    if (lehr_cache_entry_locate(&r->entry, r->compiler.identity, r->source, &names))
        library = load_cached(r);
    if (r->cache_error.status == LEHR_ERROR_MEMORY) /* which is no fault of the cache's */
        *r->compiler.arena->error = r->cache_error;
    else if (!library)
        library = build(r);
    if (library && !has_cache(r))
        lehr_warn_of_cache(&r->entry, &r->cache_error, r->compiler.logger);
    lehr_arena_release(&names);
    return library;
}

lehr_library *lehr_library_load(const char *source, const char *const *flags, const lehr_logger *logger,
                                lehr_error *error) {
    lehr_arena arena = {.error = error};
    request r = {.source = source, .compiler = {.arena = &arena, .logger = logger}};
    lehr_library *library = lehr_c_compiler_find(&r.compiler, flags) ? load(&r) : NULL;
    lehr_arena_release(&arena);
    return library;
}
