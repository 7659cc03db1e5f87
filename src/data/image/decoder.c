/* From a file to a picture. */
#include "data/image/decoder.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "data/image/picture.h"

enum { MAX_FILE_BYTES = 1 << 30, MAX_PIXELS = 250000000, MAX_SIDE = 1000000 };
enum { ORIENTATION_TAG = 0x112, TIFF_ENTRY_BYTES = 12 };

bool lehr_refuse_image(const lehr_decoder *d, const char *cause) {
    return lehr_error_set(d->error, LEHR_ERROR_FILE, "cannot read the image %s: %s; replace or remove it", d->path,
                          cause);
}

bool lehr_check_pixels(const lehr_decoder *d, int64_t height, int64_t width) {
    return (height * width <= MAX_PIXELS && height <= MAX_SIDE && width <= MAX_SIDE) ||
           lehr_error_set(d->error, LEHR_ERROR_FILE,
                          "%s has %" PRId64 " x %" PRId64
                          " pixels, and the limit is %d in all and %d on a side; scale it down",
                          d->path, width, height, MAX_PIXELS, MAX_SIDE);
}

bool lehr_allocate_pixels(lehr_decoder *d, int64_t height, int64_t width) {
    if (!lehr_memory_reserve(d->memory, height * width * LEHR_DECODED_BYTES, 0, d->error))
        return false;
    d->height = height;
    d->width = width;
    d->pixels = (uint8_t *)d->memory->bytes;
    return true;
}

/* 0 beyond the end. */
static size_t tiff_number(const uint8_t *tiff, size_t size, size_t offset, int bytes) {
    size_t number = 0;
    for (int i = 0; offset + (size_t)bytes <= size && i < bytes; i++)
        number = number << 8 | tiff[offset + (size_t)(*tiff == 'M' ? i : bytes - 1 - i)];
    return number;
}

void lehr_read_exif(lehr_decoder *d, const uint8_t *tiff, size_t size) {
    const size_t directory = tiff_number(tiff, size, 4, 4), count = tiff_number(tiff, size, directory, 2);
    for (size_t i = 0, entry = directory + 2; i < count && entry < size; i++, entry += TIFF_ENTRY_BYTES)
        if (tiff_number(tiff, size, entry, 2) == ORIENTATION_TAG)
            d->orientation = (int)tiff_number(tiff, size, entry + 8, 2);
}

static void turn_upright(lehr_picture *p, int orientation) {
    if (orientation >= 5 && orientation <= 8)
        *p = (lehr_picture){p->origin, p->dtype,         p->channels,     p->width,
                            p->height, p->channel_bytes, p->column_bytes, p->row_bytes};
    if (orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7) {
        p->origin += (p->width - 1) * p->column_bytes;
        p->column_bytes = -p->column_bytes;
    }
    if (orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8) {
        p->origin += (p->height - 1) * p->row_bytes;
        p->row_bytes = -p->row_bytes;
    }
}

/* The luma of ITU-R BT.601, in 16-bit fixed point, takes the place of red. */
static void make_grey(const lehr_decoder *d) {
    uint8_t *pixel = d->pixels;
    for (int64_t i = 0; i < d->height * d->width; i++, pixel += LEHR_DECODED_BYTES)
        pixel[0] = (uint8_t)((19595 * pixel[0] + 38470 * pixel[1] + 7471 * pixel[2] + 0x8000) >> 16);
}

/* By its contents, as a name's ending is often wrong. */
static bool decode(lehr_decoder *d) {
    static const struct {
        size_t offset;
        const char *mark, *cause;
    } others[] = {{8, "WEBP", "it is WebP, not JPEG or PNG"},
                  {4, "ftyp", "it is HEIC or AVIF, not JPEG or PNG"},
                  {0, "GIF8", "it is GIF, not JPEG or PNG"},
                  {0, "BM", "it is BMP, not JPEG or PNG"},
                  {0, LEHR_LFS_MARK, "it is a pointer of Git LFS, whose image was not pulled"}};
    if (lehr_span_starts_with(d->file, "\xff\xd8"))
        return lehr_decode_jpeg(d);
    if (lehr_span_starts_with(d->file, "\x89PNG"))
        return lehr_decode_png(d);
    const char *cause = d->file.size > 0 ? "it is neither JPEG nor PNG" : "it is empty";
    for (int i = 0; i < LEHR_LENGTH(others); i++)
        if (d->file.size > others[i].offset &&
            strncmp(d->file.bytes + others[i].offset, others[i].mark, strlen(others[i].mark)) == 0)
            cause = others[i].cause;
    lehr_refuse_image(d, cause);
    return false;
}

/* Twice what the sharpest crop needs, so that the filter of the final scaling decides the result. */
static double ample_side(const lehr_image_options *o, bool training) {
    if (!o->resize[0])
        return INFINITY;
    if (training && o->min_area > 0)
        return 2 * fmax((double)o->crop[0], (double)o->crop[1]) / sqrt(o->min_area);
    return 2 * fmax((double)o->resize[0], (double)o->resize[1]);
}

bool lehr_read_picture(const char *path, const lehr_image_options *options, bool training, lehr_picture *picture,
                       lehr_memory *pixels, lehr_error *error) {
    const int64_t channels = options->channels;
    lehr_decoder d = {.path = path, .error = error, .ample_side = ample_side(options, training), .memory = pixels};
    char *file = lehr_read_file(path, MAX_FILE_BYTES, &d.file.size, error);
    d.file.bytes = file;
    const bool well = file && decode(&d);
    free(file);
    if (!well)
        return false;
    if (channels == 1)
        make_grey(&d);
    *picture = (lehr_picture){(const char *)d.pixels,       LEHR_U8,           channels, d.height, d.width, 1,
                              d.width * LEHR_DECODED_BYTES, LEHR_DECODED_BYTES};
    turn_upright(picture, d.orientation);
    return true;
}
