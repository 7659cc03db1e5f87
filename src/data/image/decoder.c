/* From a file to a picture. */
#include "data/image/decoder.h"

#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "data/image/picture.h"

enum { MAX_FILE_BYTES = 1 << 30, MAX_PIXELS = 250000000, MAX_SIDE = 1000000 };
enum { ORIENTATION_TAG = 0x112, TIFF_ENTRY_BYTES = 12, SIGNATURE_BYTES = 32 };

bool lehr_refuse_image(const lehr_decoder *d, const char *cause) {
    return lehr_error_set(d->error, LEHR_ERROR_FILE, "cannot read the image %s: %s; replace or remove it", d->path,
                          cause);
}

bool lehr_check_pixels(const lehr_decoder *d, int64_t height, int64_t width) {
    if (height < 1 || width < 1)
        return lehr_refuse_image(d, "it has no pixels");
    return (height <= MAX_SIDE && width <= MAX_SIDE && height * width <= MAX_PIXELS) ||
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

/* The colour under a transparent pixel is anything, and often the black that the drawing has too. */
void lehr_lay_on_white(const lehr_decoder *d) {
    uint8_t *pixel = d->pixels;
    for (int64_t i = 0; i < d->height * d->width; i++, pixel += LEHR_DECODED_BYTES)
        for (int channel = 0; pixel[3] != UINT8_MAX && channel < 3; channel++)
            pixel[channel] = UINT8_MAX - lehr_blend(UINT8_MAX - pixel[channel], pixel[3]);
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

typedef struct {
    lehr_span signature; /* "*" stands for any byte */
    bool (*decode)(lehr_decoder *d);
    const char *unread; /* the name of a format that has no decoder */
} format;

#define SIGNATURE(bytes)                                                                                               \
    { bytes, sizeof(bytes) - 1 }

static const format formats[] = {
    {SIGNATURE("\xff\xd8"), lehr_decode_jpeg},
    {SIGNATURE("\x89PNG"), lehr_decode_png},
    {SIGNATURE("RIFF****WEBP"), lehr_decode_webp},
    {SIGNATURE("GIF8*a"), lehr_decode_gif},
    {SIGNATURE("II*\0"), lehr_decode_tiff},
    {SIGNATURE("MM\0*"), lehr_decode_tiff},
    {SIGNATURE("BM*************\0\0\0"), lehr_decode_bmp},
    {SIGNATURE("P2"), lehr_decode_pnm},
    {SIGNATURE("P3"), lehr_decode_pnm},
    {SIGNATURE("P5"), lehr_decode_pnm},
    {SIGNATURE("P6"), lehr_decode_pnm},
    {SIGNATURE("****ftypavi"), .unread = "AVIF"},
    {SIGNATURE("****ftyphe"), .unread = "HEIC"},
    {SIGNATURE("****ftypm*f1"), .unread = "HEIF"},
    {SIGNATURE("\0\0\0\x0cjP"), .unread = "JPEG 2000"},
    {SIGNATURE("\0\0\0\x0cJXL"), .unread = "JPEG XL"},
    {SIGNATURE("\xff\x0a"), .unread = "JPEG XL"},
};

/* By the file's contents, as a name's ending is often wrong. NULL if it is none of them. */
static const format *format_of(lehr_span file) {
    for (const format *f = formats; f < formats + LEHR_LENGTH(formats); f++) {
        bool matches = file.size >= f->signature.size;
        for (size_t i = 0; matches && i < f->signature.size; i++)
            matches = f->signature.bytes[i] == '*' || f->signature.bytes[i] == file.bytes[i];
        if (matches)
            return f;
    }
    return NULL;
}

bool lehr_looks_like_image(const char *path) {
    char start[SIGNATURE_BYTES];
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return false;
    const ssize_t size = read(file, start, sizeof start);
    (void)close(file);
    return size > 0 && format_of((lehr_span){start, (size_t)size});
}

static bool decode(lehr_decoder *d) {
    const format *f = format_of(d->file);
    if (f && f->decode)
        return f->decode(d);
    if (f)
        lehr_error_set(d->error, LEHR_ERROR_FILE,
                       "%s is %s, which lehr cannot read; convert it to JPEG or PNG, or remove it", d->path, f->unread);
    else if (lehr_span_starts_with(d->file, LEHR_LFS_MARK))
        lehr_error_set(d->error, LEHR_ERROR_FILE, "%s is " LEHR_LFS_FAULT, d->path);
    else
        lehr_refuse_image(d, d->file.size > 0 ? "it is no JPEG, PNG, WebP, GIF, TIFF, BMP, PGM or PPM" : "it is empty");
    return false;
}

/* Twice what the sharpest crop needs, so that the filter of the final scaling decides the result. */
static double ample_side(const lehr_image_options *o, bool training) {
    if (!o->resize[0] || (!training && o->whole_jpeg))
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
    const bool ok = file && decode(&d);
    free(file);
    if (!ok)
        return false;
    if (channels == 1)
        make_grey(&d);
    *picture = (lehr_picture){(const char *)d.pixels,       LEHR_U8,           channels, d.height, d.width, 1,
                              d.width * LEHR_DECODED_BYTES, LEHR_DECODED_BYTES};
    turn_upright(picture, d.orientation);
    return true;
}
