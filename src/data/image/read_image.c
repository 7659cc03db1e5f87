/* One image file as a model's input. */
#include "data/image/picture.h"
#include "data/normalize.h"
#include "runtime/context.h"

/* In the same steps, and so with the same rounding, as a dataset's `prepare`. */
static void normalize(const lehr_tensor *bytes, lehr_normalization n, lehr_tensor *image) {
    const uint8_t *from = lehr_tensor_data(bytes);
    float *to = lehr_tensor_data(image);
    const int64_t channels = lehr_tensor_shape(image).at[1], area = lehr_tensor_count(image) / channels;
    for (int64_t channel = 0; channel < channels; channel++) {
        const float mean = n.count ? (float)n.mean[channel % n.count] : 0;
        const float std = n.count ? (float)n.std[channel % n.count] : 1;
        for (int64_t i = 0; i < area; i++)
            *to++ = ((float)*from++ / UINT8_MAX - mean) / std;
    }
}

static lehr_tensor *tensor_of(lehr_context *context, lehr_picture picture, const lehr_image_options *options) {
    const lehr_extent extent = lehr_output_extent(options, &picture);
    const lehr_ints shape = LEHR_INTS(1, picture.channels, extent.height, extent.width);
    lehr_tensor *bytes = lehr_tensor_create(context, LEHR_U8, shape), *image = NULL;
    if (bytes && lehr_transform_picture(options, picture, NULL, lehr_tensor_data(bytes), &context->error))
        image = lehr_tensor_create(context, LEHR_F32, shape);
    if (image)
        normalize(bytes, options->normalization, image);
    lehr_tensor_destroy(bytes);
    return image;
}

lehr_tensor *lehr_read_image(lehr_context *context, const char *path, const lehr_image_options *options) {
    lehr_image_options complete;
    path = path ? path : "";
    if (!lehr_complete_image_options(context, options, &complete) ||
        !lehr_normalization_fits(context, complete.normalization.count, complete.channels, path))
        return NULL;
    lehr_picture picture;
    lehr_memory pixels = {0};
    const bool is_read = lehr_read_picture(path, &complete, false, &picture, &pixels, &context->error);
    lehr_tensor *image = is_read ? tensor_of(context, picture, &complete) : NULL;
    lehr_memory_release(&pixels);
    return image;
}
