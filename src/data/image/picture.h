/* One image in memory, and its conversion into a batch. These need no context, so any thread may call them. */
#ifndef LEHR_DATA_IMAGE_PICTURE_H
#define LEHR_DATA_IMAGE_PICTURE_H

#include <lehr/image.h>

#include "base/memory.h"
#include "data/support.h"

/* A view: cropping, rotating and mirroring change only these numbers. */
typedef struct {
    const char *origin; /* the top left pixel's first channel */
    lehr_dtype dtype;   /* u8 or f32 */
    int64_t channels, height, width;
    int64_t channel_bytes, row_bytes, column_bytes; /* from one to the next; may be negative */
} lehr_picture;

/* Of resize, crop and padding. */
enum { LEHR_MAX_OUTPUT_SIDE = 1 << 14 };

/* Checks the options, which may be NULL, and fills in their defaults and both numbers of `crop`. */
bool lehr_complete_image_options(lehr_context *context, const lehr_image_options *given, lehr_image_options *complete);

/* Reads an image file into the options' channels of u8, turned as its EXIF data says. It may come at a fraction of its
 * size where the options would shrink it further. The caller releases `pixels`, even after a failure. */
bool lehr_read_picture(const char *path, const lehr_image_options *options, bool training, lehr_picture *picture,
                       lehr_memory *pixels, lehr_error *error);

typedef struct {
    int64_t height, width;
} lehr_extent;

/* What the complete options make of a picture's size. */
lehr_extent lehr_output_extent(const lehr_image_options *options, const lehr_picture *picture);
/* Resizes, crops and flips into `out`: channels first, of the picture's dtype. `random` is NULL in evaluation. */
bool lehr_transform_picture(const lehr_image_options *options, lehr_picture picture, lehr_random *random, void *out,
                            lehr_error *error);

/* The part of a picture that is kept, after it is scaled. */
typedef struct {
    lehr_extent scaled;
    int64_t top, left; /* what lies outside the scaled picture is 0 */
    lehr_extent out;
    lehr_interpolation interpolation;
} lehr_window;

/* Scales with a filter that widens as the picture shrinks, as Pillow and torchvision do. */
bool lehr_resample(const lehr_picture *picture, const lehr_window *window, void *out, lehr_error *error);

#endif
