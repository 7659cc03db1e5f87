/* Images: reading their files, resizing, cropping and flipping. Part of liblehr_train. */
#ifndef LEHR_IMAGE_H
#define LEHR_IMAGE_H

#include "data.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Pillow's filters. Each is antialiased: its support widens as the image shrinks. */
typedef enum { LEHR_BILINEAR, LEHR_BICUBIC, LEHR_LANCZOS } lehr_interpolation;

/* How an image becomes an input: resized, cropped, flipped and normalised, in that order, as in torchvision. A zeroed
 * struct changes nothing. Random transforms apply only in training, and draw from lehr_sample_random. */
typedef struct {
    int64_t channels;  /* files are converted to this many: 1 or 3; default 3 */
    int64_t resize[2]; /* {height, width}; or {size} for the shorter side, and then `crop` is {size} by default */
    int64_t crop[2];   /* {height, width} or {size}; at random in training, and otherwise centred */
    int64_t padding;   /* in training, black pixels added on each side before cropping */
    double min_area;   /* in training, resize a random box of at least this fraction of the area to the crop's size */
    bool flip;         /* in training, mirror half of the images */
    lehr_normalization normalization; /* of bytes, after they are scaled to [0, 1] */
    lehr_interpolation interpolation;
    bool floors_center; /* round a centre crop's offset down, as in Transformers */
    bool whole_jpeg;    /* in evaluation, a large JPEG is decoded at its full size before it is resized */
} lehr_image_options;

/* An image file as f32 [1, channels, height, width], as a dataset gives it to the model in evaluation. Here and
 * below, `options` may be NULL. */
lehr_tensor *lehr_read_image(lehr_context *context, const char *path, const lehr_image_options *options);

/* Reads the image files in and below each subfolder of `path`. The subfolders' names, sorted bytewise, are the classes.
 * For an evaluation set they are looked up in the class names of `like`, which may be NULL. */
lehr_dataset *lehr_image_folder(lehr_context *context, const char *path, const lehr_dataset *like,
                                const lehr_image_options *options);

/* Applies the options, except `channels`, to a dataset that loads u8 or f32 of [N, channels, height, width]. */
lehr_dataset *lehr_transform_images(lehr_context *context, const lehr_dataset *images,
                                    const lehr_image_options *options);

#ifdef __cplusplus
}
#endif
#endif
