/* Datasets, and tensors in files. Part of liblehr_train. */
#ifndef LEHR_DATA_H
#define LEHR_DATA_H

#include "nn.h"
#include "random.h"
#include "tokenizer.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The name under which axis 0 of a batch is dynamic. */
#define LEHR_BATCH_AXIS "batch"
/* And axis 1, in a batch of sequences. */
#define LEHR_LENGTH_AXIS "length"
/* A target that counts for nothing in a loss or a metric, as where a batch is padded. */
#define LEHR_IGNORED_CLASS (-100)

/* Samples, stacked along axis 0. */
typedef struct {
    lehr_tensor *inputs, *targets;
    bool training; /* false in evaluation, where a dataset is to leave nothing to chance */
    uint64_t seed; /* of the run */
    int64_t epoch;
} lehr_batch;

/* Random numbers for one sample, of which it may draw 2^24. They follow from the seed, the epoch and the index alone:
 * so they are the same in any batch, on any rank or thread, and after a resume. */
lehr_random lehr_sample_random(lehr_batch batch, int64_t index);

/* Hashes of what a sample holds. */
typedef struct {
    uint64_t inputs, targets;
} lehr_sample_id;

/* Each channel's numbers become (x - mean) / std. A `count` of 1 serves all channels, and 0 changes nothing. */
typedef struct {
    int count;
    const double *mean, *std;
} lehr_normalization;

/* To bring your own data, fill one in. */
typedef struct {
    const char *name; /* for messages */
    int64_t count;
    int64_t classes; /* one more than the largest target, if the targets are classes and it is known; else 0 */
    lehr_dtype input_dtype, target_dtype;
    /* Resizes the batch's tensors, and fills them with the `count` samples that `indices` names. It marks any axis but
     * the first that varies. To fail: call lehr_fail, and return lehr_take_status. */
    lehr_status (*load)(void *user, const int64_t *indices, int64_t count, lehr_batch batch);
    /* Records what turns the loaded inputs into the model's, such as scaling bytes to floats. May be NULL. */
    lehr_value (*prepare)(void *user, lehr_graph *g, lehr_value inputs);
    void *user;
    const char *const *class_names; /* one for each of `classes`; may be NULL */
    const char *const *input_names; /* a table's columns, ended by NULL; may be NULL */
    /* How many threads load batches ahead of the step. With any, `load` runs on all of them at once, and may use no
     * context but that of the batch's tensors. With 0 it runs between steps, on the caller's thread. */
    int workers;
    const char *const *target_names; /* like input_names */
    /* How a run knows its samples again. With NULL, what `load` gives in evaluation is hashed. */
    bool (*identify)(void *user, lehr_context *context, const int64_t *indices, int64_t count, lehr_sample_id *ids);
    /* How `load` has scaled targets that are numbers, so that mae, rmse and the report can be in their own units. */
    lehr_normalization target_normalization;
} lehr_dataset;

/* Another dataset, normalised along axis 1 of its batches. The numbers of a table, and of an array that is wider than
 * f32, are scaled before they are rounded to f32. */
lehr_dataset *lehr_normalize(lehr_context *context, const lehr_dataset *data, lehr_normalization normalization);

/* Sample i is inputs[i] with targets[i]. */
lehr_dataset *lehr_tensor_dataset(lehr_context *context, const char *name, lehr_tensor *inputs, lehr_tensor *targets);

/* `count` samples of another dataset, from `first` on. */
lehr_dataset *lehr_subset(lehr_context *context, const lehr_dataset *whole, int64_t first, int64_t count);
/* Likewise from a shuffled order, which depends on the number of samples alone. So runs that do not overlap share no
 * sample, whatever the seed. */
lehr_dataset *lehr_random_subset(lehr_context *context, const lehr_dataset *whole, int64_t first, int64_t count);

typedef struct {
    lehr_ints shape; /* of one sample */
    int64_t classes; /* above 0, they are drawn as i64; otherwise the numbers are f32 */
    bool uniform;    /* those are in [0, 1), and not standard normal */
} lehr_noise;

/* Drawn once, from the context's seed. */
lehr_dataset *lehr_synthetic_dataset(lehr_context *context, int64_t count, lehr_noise inputs, lehr_noise targets);

/* docs/data.md describes the files that the following read. Their options may be NULL. */

typedef struct {
    lehr_tokenizer *tokenizer; /* default: each byte is a token */
    int64_t max_length;        /* of a sample, in tokens; default 256 */
    int64_t min_length;        /* of a text's samples but the last; default half of that */
    bool pack;                 /* all samples but the last have max_length, and run across documents */
    const char *field;         /* of a JSONL file's objects; default "text" */
} lehr_text_options;

/* A text's tokens, cut into consecutive samples. Each token's target is the next one. A batch is as long as its longest
 * sample, and pads the others with targets that are ignored. */
lehr_dataset *lehr_text_dataset(lehr_context *context, const char *path, const lehr_text_options *options);
/* Likewise for one document on each line, which the tokenizer's end token follows. Unless they are packed, a document
 * is a sample, or several if it is too long. */
lehr_dataset *lehr_jsonl_dataset(lehr_context *context, const char *path, const lehr_text_options *options);

typedef struct {
    const char *inputs, *targets; /* the arrays' names; default "x" and "y" */
    bool token_inputs;            /* the inputs are i64; otherwise the model sees f32 */
    bool real_targets;            /* the targets are f32, and not classes */
    bool paired_targets; /* complex ones of [..., K] are [..., K, 2], and not [..., 2K] as complex inputs are */
} lehr_array_options;

/* Two arrays of an .npz file, of a safetensors file, or of a folder of .npy files. Inputs of u8 with 3 or 4 axes are
 * images: they get their channels first, and are scaled to [0, 1]. Targets that equal their tokens are shifted, so that
 * each is the next token. */
lehr_dataset *lehr_array_dataset(lehr_context *context, const char *path, const lehr_array_options *options);

typedef struct {
    const char *const *targets; /* the columns' names, ended by NULL; default the last column */
    const char *const *inputs;  /* likewise; default all others but indices */
    lehr_ints input_shape;      /* of one sample; default a vector */
    bool real_targets;          /* the targets are f32, and not classes */
    bool no_header;             /* the first row is data, and the columns' names are "1", "2" and so on */
    const char *const *classes; /* the labels in the order of their numbers, ended by NULL; default those found */
} lehr_csv_options;

/* A sample on each row. An evaluation set takes its columns and classes from `like`, which may be NULL. */
lehr_dataset *lehr_csv_dataset(lehr_context *context, const char *path, const lehr_dataset *like,
                               const lehr_csv_options *options);

/* The training or the test set of CIFAR, with 10 or 100 classes, or the 20 coarse ones of CIFAR-100. `path` is the
 * archive of the binary or the Python form, the folder that it unpacks to, or a folder that holds either. The model
 * sees f32 in [0, 1]. */
lehr_dataset *lehr_cifar_dataset(lehr_context *context, const char *path, int classes, bool training);

/* Images and their classes, from two IDX files. Images of [H, W] gain a channel axis. The model sees f32, and bytes are
 * scaled to [0, 1]. */
lehr_dataset *lehr_idx_dataset(lehr_context *context, const char *images_path, const char *labels_path);
/* The training or the test set in a folder that is laid out like MNIST's, or in torchvision's root above one. */
lehr_dataset *lehr_mnist_dataset(lehr_context *context, const char *folder, bool training);

/* Reads an IDX file, plain or gzipped. Elements of i8 and i16 become i32. */
lehr_tensor *lehr_read_idx(lehr_context *context, const char *path);

typedef struct lehr_tensor_file lehr_tensor_file;

/* Reads all the tensors of a safetensors file. F16 and BF16 become f32, here and in lehr_load_state. */
lehr_tensor_file *lehr_read_safetensors(lehr_context *context, const char *path);
/* NULL, with no error, if the file has no tensor of that name. */
lehr_tensor *lehr_find_tensor(const lehr_tensor_file *file, const char *name);

/* Writes the parameters and buffers as safetensors, under PyTorch's names. A failure leaves `path` as it was. */
lehr_status lehr_save_state(lehr_context *context, lehr_module *module, const char *path);
/* Reads them back. Nothing changes unless the file has exactly the module's names, shapes and dtypes; its names may
 * start with "module." and "_orig_mod.", as PyTorch's wrappers write them. A tied tensor needs one of its names. */
lehr_status lehr_load_state(lehr_context *context, lehr_module *module, const char *path);

#ifdef __cplusplus
}
#endif
#endif
