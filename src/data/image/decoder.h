/* What the decoders of the formats of images share. */
#ifndef LEHR_DATA_IMAGE_DECODER_H
#define LEHR_DATA_IMAGE_DECODER_H

#include "base/memory.h"
#include "data/support.h"

enum { LEHR_DECODED_BYTES = 4 };

typedef struct {
    const char *path;
    lehr_span file;
    lehr_error *error;
    double ample_side;   /* the decoder may shrink the shorter side down to this */
    lehr_memory *memory; /* for the pixels */

    uint8_t *pixels; /* red, green, blue and one more byte each */
    int64_t height, width;
    int orientation; /* as EXIF numbers them; 0 if it is not given */
} lehr_decoder;

/* By the file's first bytes. False if they cannot be read. */
bool lehr_looks_like_image(const char *path);

/* Each is given a file that starts with its format's signature. */
bool lehr_decode_jpeg(lehr_decoder *d);
bool lehr_decode_png(lehr_decoder *d);
bool lehr_decode_webp(lehr_decoder *d);
bool lehr_decode_gif(lehr_decoder *d);
bool lehr_decode_tiff(lehr_decoder *d);
bool lehr_decode_bmp(lehr_decoder *d);
bool lehr_decode_pnm(lehr_decoder *d);

/* Fails if there are none, or too many. */
bool lehr_check_pixels(const lehr_decoder *d, int64_t height, int64_t width);
/* Sets the size and the pixels. */
bool lehr_allocate_pixels(lehr_decoder *d, int64_t height, int64_t width);
/* Composites pixels whose fourth byte is alpha onto a white background. */
void lehr_lay_on_white(const lehr_decoder *d);
/* Sets the orientation from EXIF data, which starts with a TIFF header. */
void lehr_read_exif(lehr_decoder *d, const uint8_t *tiff, size_t size);
/* Always false. */
bool lehr_refuse_image(const lehr_decoder *d, const char *cause);

static inline uint8_t *lehr_pixel_at(const lehr_decoder *d, int64_t y, int64_t x) {
    return d->pixels + (y * d->width + x) * LEHR_DECODED_BYTES;
}

/* a * b / 255, rounded. */
static inline uint8_t lehr_blend(int a, int b) { return (uint8_t)((a * b + UINT8_MAX / 2) / UINT8_MAX); }

#endif
