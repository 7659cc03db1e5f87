#include "backend/cuda/image.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/machine.h"
#include "base/text.h"
#include "codegen/disk_cache.h"

/* The files of kernels/. The names end with NULL. */
extern const char *const lehr_cuda_header_names[], *const lehr_cuda_header_texts[];

/* An image in memory, and in the cache: these sizes, and then the parts, each at a multiple of PART_ALIGNMENT. */
enum { LOG, PTX, CUBIN, PARTS };
enum { PART_ALIGNMENT = 16 };
typedef struct {
    _Alignas(PART_ALIGNMENT) size_t bytes[PARTS];
} image_head;

typedef struct {
    const lehr_nvrtc *nvrtc;
    LEHR_LIST(const char *) options;
    int header_count;
    const char *identity; /* changes whenever the same source could give other code */
} compiler;

/* One image's trip. Trouble with the cache has an error of its own, as it does not stop the work. */
typedef struct {
    lehr_image *image;
    size_t bytes;
    lehr_cache_entry entry;
    bool is_new;
    lehr_error error, cache_error;
} build;

static size_t offset_of_part(const image_head *head, int part) {
    size_t offset = sizeof *head;
    for (int i = 0; i < part; i++)
        offset += (size_t)lehr_round_up((int64_t)head->bytes[i] + 1, PART_ALIGNMENT);
    return offset;
}

static void point_at_parts(lehr_image *image) {
    const image_head *head = (const image_head *)image->memory;
    image->log = image->memory + offset_of_part(head, LOG);
    image->ptx = image->memory + offset_of_part(head, PTX);
    image->cubin = image->memory + offset_of_part(head, CUBIN);
}

static compiler set_up_compiler(const lehr_gpu *gpu, lehr_arena *arena) {
    const lehr_nvrtc *nvrtc = &gpu->nvrtc;
    compiler c = {.nvrtc = nvrtc};
    /* Only a real architecture has its assembly checked, and gives a CUBIN. */
    LEHR_PUSH(arena, c.options, lehr_format(arena, "--gpu-architecture=sm_%d", gpu->architecture));
    LEHR_PUSH(arena, c.options, "--std=c++17");
    LEHR_PUSH(arena, c.options, "--fmad=false"); /* so that a value that is computed twice is equal both times */
    LEHR_PUSH(arena, c.options, "--ptxas-options=-v");
    LEHR_PUSH(arena, c.options, "--disable-warnings");
    if (nvrtc->major > 12 || nvrtc->minor >= 9) /* its own cache would start the driver, and lose the log */
        LEHR_PUSH(arena, c.options, "--no-cache");
    lehr_text identity = {.arena = arena};
    lehr_append(&identity, "NVRTC %d.%d", nvrtc->major, nvrtc->minor);
    LEHR_EACH (option, c.options)
        lehr_append(&identity, " %s", *option);
    for (; lehr_cuda_header_names[c.header_count]; c.header_count++) {
        const char *text = lehr_cuda_header_texts[c.header_count];
        lehr_append(&identity, " %016" PRIx64, XXH3_64bits(text, strlen(text)));
    }
    c.identity = lehr_string(&identity);
    return c;
}

static bool fetch_parts(const lehr_nvrtc *nvrtc, nvrtcProgram program, bool is_compiled, build *b) {
    image_head head = {0};
    if (nvrtc->log_size(program, &head.bytes[LOG]) != 0 ||
        (is_compiled &&
         (nvrtc->ptx_size(program, &head.bytes[PTX]) != 0 || nvrtc->cubin_size(program, &head.bytes[CUBIN]) != 0)))
        return false;
    b->bytes = offset_of_part(&head, PARTS);
    lehr_image *image = b->image;
    if (!(image->memory = calloc(b->bytes, 1)))
        return lehr_error_no_memory(&b->error, b->bytes);
    memcpy(image->memory, &head, sizeof head);
    point_at_parts(image);
    return nvrtc->log(program, (char *)image->log) == 0 && is_compiled &&
           nvrtc->ptx(program, (char *)image->ptx) == 0 && nvrtc->cubin(program, (char *)image->cubin) == 0;
}

/* It runs beside other builds, so it touches only its own. */
static void compile(const compiler *c, build *b) {
    const lehr_nvrtc *nvrtc = c->nvrtc;
    nvrtcProgram program;
    bool ok = nvrtc->create(&program, b->image->source, "kernels.cu", c->header_count, lehr_cuda_header_texts,
                            lehr_cuda_header_names) == 0;
    if (ok) {
        ok = fetch_parts(nvrtc, program, nvrtc->compile(program, c->options.count, c->options.at) == 0, b);
        (void)nvrtc->destroy(&program);
    }
    const char *log = b->image->log && *b->image->log ? b->image->log : "it gave no reason";
    if (!ok)
        lehr_error_set(&b->error, LEHR_ERROR_DEVICE,
                       "cuda: NVRTC %d.%d failed to compile the step (%.*s); install it again, or report this with the "
                       "output of LEHR_LOG=compiler",
                       nvrtc->major, nvrtc->minor, (int)strcspn(log, "\n"), log);
}

static void look_in_cache(const compiler *c, build *b, lehr_arena *names, const lehr_logger *logger) {
    lehr_image *image = b->image;
    names->error = &b->cache_error;
    if (lehr_cache_entry_locate_binary(&b->entry, c->identity, image->source, names)) {
        const lehr_entry_state state = lehr_cache_entry_read(&b->entry, &image->memory, &b->bytes, &b->cache_error);
        lehr_log_detail(logger, LEHR_LOG_COMPILER, "%s %s",
                        state == LEHR_ENTRY_SOUND    ? "loaded"
                        : state == LEHR_ENTRY_ABSENT ? "building"
                                                     : "rebuilding the damaged",
                        b->entry.path);
    }
    b->is_new = !image->memory;
    if (!b->is_new)
        point_at_parts(image);
}

static void finish(build *b, const lehr_device_request *request) {
    if (b->is_new && b->image->log)
        lehr_log_detail(request->logger, LEHR_LOG_COMPILER, "NVRTC said\n%s", b->image->log);
    if (b->is_new && b->error.status == LEHR_OK && b->cache_error.status == LEHR_OK)
        lehr_cache_entry_write(&b->entry, b->image->memory, b->bytes, &b->cache_error);
    const lehr_error *error = b->cache_error.status == LEHR_ERROR_MEMORY ? &b->cache_error : &b->error;
    if (error->status != LEHR_OK)
        lehr_error_set(request->error, error->status, "%s", error->message);
    else if (b->cache_error.status != LEHR_OK)
        lehr_warn_of_cache(&b->entry, &b->cache_error, request->logger);
}

bool lehr_build_images(const lehr_gpu *gpu, lehr_image *images, int count) {
    const lehr_device_request *request = &gpu->base.request;
    lehr_arena arena = {.error = request->error}, names = {0};
    const compiler c = set_up_compiler(gpu, &arena);
    build *builds = LEHR_NEW(&arena, build, count);
    if (request->error->status == LEHR_OK) {
        for (int i = 0; i < count; i++) {
            builds[i].image = &images[i];
            look_in_cache(&c, &builds[i], &names, request->logger);
        }
#pragma omp parallel for schedule(dynamic) if (count > 1) num_threads(lehr_team_size())
        for (int i = 0; i < count; i++)
            if (builds[i].is_new)
                compile(&c, &builds[i]);
        for (int i = 0; i < count; i++)
            finish(&builds[i], request);
    }
    lehr_arena_release(&names);
    lehr_arena_release(&arena);
    return request->error->status == LEHR_OK;
}

/* The number that stands right before the words, between `from` and `end`; 0 if they are not there. */
static int64_t figure_before(const char *from, const char *end, const char *words) {
    const char *at = strstr(from, words);
    if (!at || (end && at > end))
        return 0;
    while (at > from && isdigit((unsigned char)at[-1]))
        at--;
    return strtoll(at, NULL, 10);
}

lehr_kernel_resources lehr_resources_of(const lehr_image *image, const char *kernel_name) {
    static const char heading[] = "Compiling entry function";
    char own[128];
    (void)snprintf(own, sizeof own, "%s '%s'", heading, kernel_name);
    const char *from = strstr(image->log, own);
    if (!from)
        return (lehr_kernel_resources){0};
    const char *end = strstr(from + 1, heading);
    return (lehr_kernel_resources){figure_before(from, end, " registers"),
                                   figure_before(from, end, " bytes spill stores"),
                                   figure_before(from, end, " bytes smem")};
}
