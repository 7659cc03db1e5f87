/* IDX, the format of MNIST: two zero bytes, a type, a rank, the sizes and the elements, all big-endian. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include <lehr/data.h>
#include <zlib.h>

#include "base/files.h"
#include "base/integers.h"
#include "data/support.h"
#include "runtime/context.h"

enum { CHUNK_BYTES = 1 << 16, FIRST_ELEMENTS = 1 << 26 };

#define MAX_BYTES ((int64_t)16 << 30)
#define REMEDY "fetch or write it again"

typedef struct {
    uint8_t code;
    int bytes;
    lehr_dtype dtype;
} element_type;

static const element_type types[] = {{0x08, 1, LEHR_U8},  {0x09, 1, LEHR_I32}, {0x0B, 2, LEHR_I32},
                                     {0x0C, 4, LEHR_I32}, {0x0D, 4, LEHR_F32}, {0x0E, 8, LEHR_F64}};

typedef struct {
    lehr_context *context;
    const char *path;
    gzFile stream; /* zlib passes a plain file through */
    const element_type *type;
    int rank;
    int64_t shape[LEHR_MAX_RANK], count;
} reader;

/* How many bytes came, which is fewer than `size` at the end of the file; -1 on an error. */
static int read_up_to(reader *r, uint8_t *bytes, int size) {
    const int got = gzread(r->stream, bytes, (unsigned)size), cause = errno;
    int code;
    const char *message = gzerror(r->stream, &code);
    if (code == Z_OK)
        return got;
    if (code == Z_ERRNO)
        lehr_file_error(&r->context->error, "read", r->path, cause);
    else if (code == Z_MEM_ERROR)
        lehr_error_no_memory(&r->context->error, CHUNK_BYTES);
    else if (code == Z_BUF_ERROR)
        lehr_fail(r->context, LEHR_ERROR_FILE, "%s is cut off: its gzip data ends too soon; " REMEDY, r->path);
    else /* zlib's message is "PATH: CAUSE" */
        lehr_fail(r->context, LEHR_ERROR_FILE, "%s is corrupt: gzip reports \"%s\"; " REMEDY, r->path,
                  message + strlen(r->path) + strlen(": "));
    return -1;
}

static uint64_t big_endian(const uint8_t *bytes, int count) {
    uint64_t value = 0;
    for (int i = 0; i < count; i++)
        value = value << 8 | bytes[i];
    return value;
}

static bool read_word(reader *r, uint8_t word[4]) {
    return read_up_to(r, word, 4) == 4 ||
           lehr_fail(r->context, LEHR_ERROR_FILE, "%s is cut off: it ends within its header; " REMEDY, r->path);
}

static bool read_header(reader *r) {
    uint8_t word[4];
    if (!read_word(r, word))
        return false;
    for (int i = 0; i < LEHR_LENGTH(types); i++)
        if (big_endian(word, 3) == types[i].code)
            r->type = &types[i];
    r->rank = word[3];
    if (!r->type || r->rank > LEHR_MAX_RANK) {
        lehr_fail(
            r->context, LEHR_ERROR_FILE,
            "%s is not an IDX file: it starts with %02x %02x %02x %02x, where MNIST's images have 00 00 08 03; " REMEDY,
            r->path, word[0], word[1], word[2], word[3]);
        return false;
    }
    r->count = 1;
    for (int axis = 0; axis < r->rank; axis++) {
        if (!read_word(r, word))
            return false;
        r->shape[axis] = (int64_t)big_endian(word, 4);
        if (__builtin_mul_overflow(r->count, r->shape[axis], &r->count))
            return lehr_fail(r->context, LEHR_ERROR_FILE, "%s is corrupt: the sizes in its header overflow; " REMEDY,
                             r->path);
    }
    return r->count <= MAX_BYTES / r->type->bytes ||
           lehr_fail(r->context, LEHR_ERROR_FILE,
                     "%s claims %" PRId64 " elements, and the limit is 16 GiB; if that is right, save them as .npy",
                     r->path, r->count);
}

static void decode(const element_type *type, const uint8_t *from, uint8_t *to, int count) {
    const size_t width = lehr_dtype_bytes(type->dtype);
    if (width == 1) {
        memcpy(to, from, (size_t)count);
        return;
    }
    const uint64_t sign = (uint64_t)1 << (8 * type->bytes - 1);
    for (int i = 0; i < count; i++, from += type->bytes, to += width) {
        const uint64_t wide = (big_endian(from, type->bytes) ^ sign) - sign; /* extends the sign of i8 and i16 */
        const uint32_t narrow = (uint32_t)wide;
        memcpy(to, width == sizeof wide ? (const void *)&wide : &narrow, width);
    }
}

static const char *shape_text(reader *r) { return lehr_ints_text(&r->context->arena, (lehr_ints){r->rank, r->shape}); }

/* The tensor grows as elements arrive, so that a damaged header cannot ask for all the memory. */
static bool read_elements(reader *r, lehr_tensor *tensor) {
    uint8_t chunk[CHUNK_BYTES];
    for (int64_t done = 0; done < r->count;) {
        const int wanted = (int)lehr_min(r->count - done, CHUNK_BYTES / r->type->bytes);
        const int got = read_up_to(r, chunk, wanted * r->type->bytes) / r->type->bytes;
        if (got < wanted)
            return lehr_fail(r->context, LEHR_ERROR_FILE,
                             "%s is cut off: it holds %" PRId64 " of the %" PRId64 " elements of %s; " REMEDY, r->path,
                             done + got, r->count, shape_text(r));
        if (done + got > lehr_tensor_count(tensor)) {
            const int64_t room = lehr_min(r->count, lehr_max(2 * done, FIRST_ELEMENTS));
            if (!lehr_check(r->context, lehr_tensor_resize(tensor, LEHR_INTS(room))))
                return false;
        }
        decode(r->type, chunk, (uint8_t *)lehr_tensor_data(tensor) + done * lehr_dtype_bytes(r->type->dtype), got);
        done += got;
    }
    return lehr_check(r->context, lehr_tensor_resize(tensor, (lehr_ints){r->rank, r->shape}));
}

/* Reading on makes zlib check gzip's checksum. */
static bool read_end(reader *r) {
    uint8_t byte;
    gzclearerr(r->stream); /* once it has seen the file's end, zlib would not notice that the checksum is missing */
    return read_up_to(r, &byte, 1) == 0 ||
           lehr_fail(r->context, LEHR_ERROR_FILE, "%s is corrupt: it goes on after the elements of %s; " REMEDY,
                     r->path, shape_text(r));
}

lehr_tensor *lehr_read_idx(lehr_context *context, const char *path) {
    if (lehr_failed(context))
        return NULL;
    reader r = {.context = context, .path = path, .stream = gzopen(path, "rbe")};
    if (!r.stream) {
        lehr_file_error(&context->error, "read", path, errno);
        return NULL;
    }
    lehr_tensor *tensor = read_header(&r) ? lehr_tensor_create(context, r.type->dtype, LEHR_INTS(0)) : NULL;
    if (tensor && !(read_elements(&r, tensor) && read_end(&r))) {
        lehr_tensor_destroy(tensor);
        tensor = NULL;
    }
    (void)gzclose(r.stream);
    return tensor;
}
