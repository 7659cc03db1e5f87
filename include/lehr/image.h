/* Images: reading their files, resizing, cropping and flipping. Part of liblehr_train. */
#ifndef LEHR_IMAGE_H
#define LEHR_IMAGE_H

#include "data.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Pillow's filters. Each widens as the image shrinks. */
typedef enum { LEHR_BILINEAR, LEHR_BICUBIC, LEHR_LANCZOS } lehr_interpolation;

/* How an image becomes an input: resized, cropped, flipped and normalised, in that order, and as in torchvision. With
 * all zeros it stays as it is. What is random happens only in training, and is drawn from lehr_sample_random. */
typedef struct {
    int64_t channels;  /* that a file is read into: 1 or 3; default 3 */
    int64_t resize[2]; /* {height, width}; or {size} for the shorter side, and then `crop` is {size} by default */
    int64_t crop[2];   /* {height, width} or {size}: anywhere in training, and otherwise from the centre */
    int64_t padding;   /* in training, the crop may lie so many black pixels beyond each edge */
    double min_area;   /* in training, scale a random box of at least this share of the image to the crop's size */
    bool flip;         /* in training, mirror half of the images */
    lehr_normalization normalization; /* of bytes, after they are scaled to [0, 1] */
    lehr_interpolation interpolation;
    bool floors_center; /* a central crop between two pixels starts at the first, as in Transformers */
    bool whole_jpeg;    /* in evaluation, a large JPEG is decoded at its full size before it is resized */
} lehr_image_options;

/* An image file as f32 [1, channels, height, width], as a dataset gives it to the model in evaluation. Here and
 * below, `options` may be NULL. */
lehr_tensor *lehr_read_image(lehr_context *context, const char *path, const lehr_image_options *options);

/* The image files in and below each subfolder of `path`. The subfolders' names, in the order of their bytes,
 * are the classes; or, for an evaluation set, they are looked up in the class names of `like`, which may be NULL. */
lehr_dataset *lehr_image_folder(lehr_context *context, const char *path, const lehr_dataset *like,
                                const lehr_image_options *options);

/* Applies the options, but for `channels`, to a dataset that loads u8 or f32 of [N, channels, height, width]. */
lehr_dataset *lehr_transform_images(lehr_context *context, const lehr_dataset *images,
                                    const lehr_image_options *options);

#ifdef __cplusplus
}
#endif
#endif
