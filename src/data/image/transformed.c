/* Another dataset's images, resized, cropped and flipped. */
#include "data/identity.h"
#include "data/image/picture.h"
#include "runtime/context.h"

typedef struct {
    lehr_dataset images;
    lehr_image_options options;
} transformed;

static bool transform_all(const transformed *t, const lehr_tensor *from, const int64_t *indices, int64_t count,
                          lehr_batch batch) {
    lehr_context *context = lehr_tensor_context(from);
    const lehr_ints shape = lehr_tensor_shape(from);
    const lehr_dtype dtype = lehr_tensor_dtype(from);
    if (shape.count != 4 || shape.at[0] != count || (count > 0 && lehr_tensor_count(from) == 0) ||
        (dtype != LEHR_U8 && dtype != LEHR_F32))
        return lehr_fail(context, LEHR_ERROR_SHAPE,
                         "a batch of %s is %s%s; only u8 or f32 of [N,C,H,W] can be resized, cropped or flipped",
                         t->images.name, lehr_dtype_name(dtype), lehr_ints_text(&context->arena, shape));
    const int64_t bytes = (int64_t)lehr_dtype_bytes(dtype), channels = shape.at[1], row = shape.at[3] * bytes;
    lehr_picture picture = {lehr_tensor_data(from), dtype, channels, shape.at[2], shape.at[3],
                            shape.at[2] * row,      row,   bytes};
    const lehr_extent extent = lehr_output_extent(&t->options, &picture);
    bool ok = lehr_stack(batch.inputs, count, LEHR_INTS(channels, extent.height, extent.width));
    char *out = lehr_tensor_data(batch.inputs);
    for (int64_t i = 0; ok && i < count; i++) {
        lehr_random random = lehr_sample_random(batch, indices[i]);
        ok = lehr_transform_picture(&t->options, picture, batch.training ? &random : NULL, out, &context->error);
        picture.origin += channels * picture.channel_bytes;
        out += channels * extent.height * extent.width * bytes;
    }
    return ok;
}

static lehr_status load(void *user, const int64_t *indices, int64_t count, lehr_batch batch) {
    const transformed *t = user;
    lehr_context *context = lehr_tensor_context(batch.inputs);
    lehr_batch whole = batch;
    whole.inputs = lehr_tensor_create(context, t->images.input_dtype, LEHR_INTS(0));
    if (whole.inputs && lehr_check(context, t->images.load(t->images.user, indices, count, whole)))
        transform_all(t, whole.inputs, indices, count, batch);
    lehr_tensor_destroy(whole.inputs);
    return lehr_take_status(context);
}

lehr_dataset *lehr_transform_images(lehr_context *context, const lehr_dataset *images,
                                    const lehr_image_options *options) {
    transformed t;
    if (!lehr_can_wrap(context, "transform_images", images) ||
        !lehr_complete_image_options(context, options, &t.options))
        return NULL;
    if (t.options.crop[0] || t.options.padding || t.options.min_area > 0 || t.options.flip) {
        t.images = *images;
        lehr_dataset wrapper = *images;
        wrapper.load = load;
        wrapper.prepare = lehr_prepare_wrapped;
        wrapper.identify = lehr_identify_wrapped;
        wrapper.user = &t;
        images = lehr_keep_dataset(context, wrapper, sizeof t);
    }
    return lehr_normalize(context, images, t.options.normalization);
}
