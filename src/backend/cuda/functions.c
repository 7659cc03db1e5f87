#include "backend/cuda/functions.h"

#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "passes/describer.h"

enum { SHARED_BYTES_UNASKED = 32 << 10 /* with a kernel's static part, it stays below the 48 KB that need no leave */ };

typedef struct {
    const lehr_function_family *family;
    lehr_index_width width;
    LEHR_LIST(lehr_gpu_function *) members;
} module;

typedef struct {
    lehr_gpu_functions *f;
    lehr_description *description;
    lehr_arena scratch;
    LEHR_LIST(module) modules;
    lehr_image *images; /* by module */
} batch;

lehr_gpu_function *lehr_add_function(lehr_gpu_functions *f, lehr_gpu_function function) {
    f->by_text.arena = f->arena;
    void **slot = lehr_map_slot(&f->by_text, function.text, strlen(function.text));
    if (!*slot) {
        function.text = lehr_arena_string(f->arena, function.text);
        function.variant[LEHR_NARROW].is_wanted = true;
        *slot = lehr_arena_copy(f->arena, &function, sizeof function);
        LEHR_PUSH(f->arena, f->all, *slot);
    }
    return *slot;
}

/* A name follows from the place in the module, so that equal modules of different programs share a cache entry. */
static const char *name_of(batch *b, const module *m, int member) {
    return lehr_format(&b->scratch, "%s%d", m->family->name, member);
}

/* A heavy function has a module of its own, which other programs can find in the cache. But where a family has many,
 * there are modules enough for every thread, and it pays to share their fixed cost. */
static int members_per_module(const batch *b, const lehr_function_family *family) {
    enum { ENOUGH_MODULES = 8, MOST_HEAVY_MEMBERS = 5 };
    int count = 0;
    LEHR_EACH (function, b->f->all)
        count += (*function)->family == family;
    return (int)lehr_max(family->per_module, lehr_min(count / ENOUGH_MODULES, MOST_HEAVY_MEMBERS));
}

static void add_to_module(batch *b, lehr_gpu_function *function, lehr_index_width width) {
    const int most = members_per_module(b, function->family);
    LEHR_EACH (m, b->modules)
        if (m->family == function->family && m->width == width && m->members.count < most) {
            LEHR_PUSH(&b->scratch, m->members, function);
            return;
        }
    module m = {function->family, width};
    LEHR_PUSH(&b->scratch, m.members, function);
    LEHR_PUSH(&b->scratch, b->modules, m);
}

static const char *source_of(batch *b, const module *m) {
    lehr_text source = {.arena = &b->scratch};
    lehr_append(&source, "%s#include \"%s\"\n", m->width == LEHR_WIDE ? "#define WIDE_INDICES\n" : "",
                m->family->header);
    for (int i = 0; i < m->members.count; i++)
        lehr_append(&source, "\nextern \"C\" __global__ void __launch_bounds__(%d%s)\n%s%s", m->members.at[i]->threads,
                    m->family->needs_registers ? ", 1" : "", name_of(b, m, i), m->members.at[i]->text);
    return lehr_string(&source);
}

static void write_sources(void *argument) {
    batch *b = argument;
    LEHR_EACH (function, b->f->all)
        for (lehr_index_width width = 0; width < LEHR_INDEX_WIDTHS; width++)
            if ((*function)->variant[width].is_wanted && !(*function)->variant[width].is_built)
                add_to_module(b, *function, width);
    b->images = LEHR_NEW(&b->scratch, lehr_image, b->modules.count);
    for (int i = 0; i < b->modules.count; i++) {
        b->images[i].source = source_of(b, &b->modules.at[i]);
        lehr_log_detail(b->f->gpu->base.request.logger, LEHR_LOG_CODE, "the generated CUDA\n%s", b->images[i].source);
    }
}

/* A CUBIN runs only on its own family of GPUs. For any other, the driver compiles the PTX. */
static CUmodule load_module(lehr_gpu_functions *f, const lehr_image *image) {
    const lehr_gpu *gpu = f->gpu;
    CUmodule loaded = NULL;
    LEHR_PUSH(f->arena, f->modules, NULL);
    CUresult result = gpu->driver.load_module(&loaded, image->cubin);
    if (result != LEHR_CUDA_SUCCESS && result != LEHR_CUDA_ERROR_OUT_OF_MEMORY)
        result = gpu->driver.load_module(&loaded, image->ptx);
    if (result == LEHR_CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        lehr_error_set(gpu->base.request.error, LEHR_ERROR_DEVICE,
                       "cuda: the NVIDIA driver is too old for the code of NVRTC (%s); update the driver, or set "
                       "LEHR_NVRTC to an NVRTC that is no newer",
                       gpu->base.identity);
    lehr_gpu_check(gpu, result, "load the step's kernels");
    return f->modules.at[f->modules.count - 1] = loaded;
}

static CUfunction find_function(const lehr_gpu *gpu, CUmodule loaded, const char *name, int shared_bytes) {
    CUfunction handle = NULL;
    lehr_gpu_check(gpu, gpu->driver.get_function(&handle, loaded, name), "find a kernel");
    if (shared_bytes > SHARED_BYTES_UNASKED)
        lehr_gpu_check(gpu,
                       gpu->driver.set_function_attribute(handle, LEHR_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                                          shared_bytes),
                       "give a kernel its shared memory");
    return handle;
}

static void take_module(batch *b, const module *m, const lehr_image *image) {
    const lehr_gpu *gpu = b->f->gpu;
    CUmodule loaded = gpu->context && lehr_gpu_enter(gpu) ? load_module(b->f, image) : NULL;
    for (int i = 0; i < m->members.count; i++) {
        lehr_gpu_function *function = m->members.at[i];
        struct lehr_function_variant *variant = &function->variant[m->width];
        variant->resources = lehr_resources_of(image, name_of(b, m, i));
        variant->handle = loaded ? find_function(gpu, loaded, name_of(b, m, i), function->shared_bytes) : NULL;
        variant->is_built = true;
    }
    if (lehr_wants_listings(b->description)) {
        lehr_keep_listing(b->description, m->family->name, "cu", image->source);
        lehr_keep_listing(b->description, m->family->name, "ptx", image->ptx);
    }
}

static void take_modules(void *argument) {
    batch *b = argument;
    for (int i = 0; i < b->modules.count; i++)
        take_module(b, &b->modules.at[i], &b->images[i]);
}

bool lehr_build_functions(lehr_gpu_functions *f, lehr_description *description) {
    lehr_error *error = f->arena->error;
    batch b = {f, description, .scratch = {.error = error}};
    const bool ok = lehr_protect(error, write_sources, &b) &&
                    (b.modules.count == 0 ||
                     (lehr_build_images(f->gpu, b.images, b.modules.count) && lehr_protect(error, take_modules, &b)));
    for (int i = 0; b.images && i < b.modules.count; i++)
        free(b.images[i].memory);
    lehr_arena_release(&b.scratch);
    return ok;
}

void lehr_unload_functions(lehr_gpu_functions *f) {
    const lehr_gpu *gpu = f->gpu;
    if (f->modules.count == 0)
        return;
    (void)gpu->driver.set_context(gpu->context);
    (void)gpu->driver.wait_for_stream(gpu->work.stream);
    LEHR_EACH (loaded, f->modules)
        if (*loaded)
            (void)gpu->driver.unload_module(*loaded);
}
