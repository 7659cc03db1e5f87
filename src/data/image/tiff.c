/* The first page of a TIFF. */
#include <stdio.h>
#include <string.h>

#include <tiffio.h>

#include "base/integers.h"
#include "data/image/decoder.h"

/* libtiff's messages fit in CAUSE_BYTES. A strip that is as large as the largest image fits in MAX_ALLOCATION. */
enum { CAUSE_BYTES = 1024, MAX_ALLOCATION = 2000000000 };

typedef struct {
    lehr_span file;
    toff_t place;
    char cause[CAUSE_BYTES];
} stream;

static tmsize_t read_bytes(thandle_t handle, void *bytes, tmsize_t wanted) {
    stream *s = handle;
    const tmsize_t size = s->place < s->file.size ? lehr_min(wanted, (int64_t)(s->file.size - s->place)) : 0;
    if (size > 0)
        memcpy(bytes, s->file.bytes + s->place, (size_t)size);
    s->place += (toff_t)size;
    return size;
}

static toff_t seek(thandle_t handle, toff_t offset, int origin) {
    stream *s = handle;
    return s->place = offset + (origin == SEEK_CUR ? s->place : origin == SEEK_END ? s->file.size : 0);
}

static toff_t size_of(thandle_t handle) { return ((stream *)handle)->file.size; }

static int close_nothing(thandle_t handle) {
    (void)handle;
    return 0;
}

/* It keeps the first message. `cause` is NULL for warnings, which are about tags that do not hold pixels. */
static int on_message(TIFF *tiff, void *cause, const char *module, const char *format, va_list arguments) {
    (void)tiff, (void)module;
    if (cause && !*(char *)cause)
        (void)vsnprintf(cause, CAUSE_BYTES, format, arguments);
    return 1;
}

/* libtiff would take the first band of a satellite's dozen for grey, and signed numbers for unsigned ones. */
static bool has_plain_colours(TIFF *tiff) {
    uint16_t samples = 1, format = SAMPLEFORMAT_UINT, photometric = PHOTOMETRIC_MINISBLACK;
    (void)TIFFGetFieldDefaulted(tiff, TIFFTAG_SAMPLESPERPIXEL, &samples);
    (void)TIFFGetFieldDefaulted(tiff, TIFFTAG_SAMPLEFORMAT, &format);
    (void)TIFFGetField(tiff, TIFFTAG_PHOTOMETRIC, &photometric);
    const bool is_grey = photometric == PHOTOMETRIC_MINISBLACK || photometric == PHOTOMETRIC_MINISWHITE;
    return samples <= (is_grey ? 2 : 4) && (format == SAMPLEFORMAT_UINT || format == SAMPLEFORMAT_VOID);
}

/* libtiff gives colours that are multiplied by their alpha already, but for grey with an alpha that is apart. */
static void lay_on_white(lehr_decoder *d, const TIFFRGBAImage *image) {
    if (image->samplesperpixel == 2 && image->alpha == EXTRASAMPLE_UNASSALPHA && image->isContig) {
        lehr_lay_on_white(d);
        return;
    }
    uint8_t *pixel = d->pixels;
    for (int64_t i = 0; i < d->height * d->width; i++, pixel += LEHR_DECODED_BYTES)
        for (int channel = 0; channel < 3; channel++)
            pixel[channel] = (uint8_t)lehr_min(pixel[channel] + UINT8_MAX - pixel[3], UINT8_MAX);
}

static bool read_pixels(lehr_decoder *d, TIFFRGBAImage *image, const stream *s) {
    if (!lehr_check_pixels(d, image->height, image->width) || !lehr_allocate_pixels(d, image->height, image->width))
        return false;
    d->orientation = image->req_orientation = image->orientation; /* libtiff can mirror, but not turn */
    if (!TIFFRGBAImageGet(image, (uint32_t *)d->pixels, image->width, image->height))
        return lehr_refuse_image(d, *s->cause ? s->cause : "its TIFF data is damaged");
    lay_on_white(d, image);
    return true;
}

static bool read_page(lehr_decoder *d, TIFF *tiff, stream *s) {
    TIFFRGBAImage image;
    if (!has_plain_colours(tiff))
        return lehr_refuse_image(d, "it holds floats, signed numbers or more bands than colours, which need an array");
    *s->cause = '\0';
    if (!TIFFRGBAImageBegin(&image, tiff, 1, s->cause))
        return lehr_refuse_image(d, s->cause);
    const bool ok = read_pixels(d, &image, s);
    TIFFRGBAImageEnd(&image);
    return ok;
}

bool lehr_decode_tiff(lehr_decoder *d) {
    stream s = {.file = d->file};
    TIFFOpenOptions *options = TIFFOpenOptionsAlloc();
    if (!options)
        return lehr_error_no_memory(d->error, 1);
    TIFFOpenOptionsSetErrorHandlerExtR(options, on_message, s.cause);
    TIFFOpenOptionsSetWarningHandlerExtR(options, on_message, NULL);
    TIFFOpenOptionsSetMaxSingleMemAlloc(options, MAX_ALLOCATION);
    /* It is opened to read, so the function to write is never called. */
    TIFF *tiff =
        TIFFClientOpenExt("TIFF", "rm", &s, read_bytes, read_bytes, seek, close_nothing, size_of, NULL, NULL, options);
    TIFFOpenOptionsFree(options);
    if (!tiff)
        return lehr_refuse_image(d, *s.cause ? s.cause : "its TIFF header is damaged");
    const bool ok = read_page(d, tiff, &s);
    TIFFClose(tiff);
    return ok;
}
