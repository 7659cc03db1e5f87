/* Datasets, and tensors in files. Part of liblehr_train. */
#ifndef LEHR_DATA_H
#define LEHR_DATA_H

#include "nn.h"
#include "random.h"
#include "tokenizer.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The name of a batch's dynamic axis 0. */
#define LEHR_BATCH_AXIS "batch"
/* The name of the dynamic axis 1 in a batch of sequences. */
#define LEHR_LENGTH_AXIS "length"
/* A target that losses and metrics ignore, such as padding. */
#define LEHR_IGNORED_CLASS (-100)

/* Samples, stacked along axis 0. */
typedef struct {
    lehr_tensor *inputs, *targets;
    bool training; /* false in evaluation, where a dataset must not use randomness */
    uint64_t seed; /* of the run */
    int64_t epoch;
} lehr_batch;

/* A random stream for one sample, good for 2^24 draws. It depends only on the seed, the epoch and the index, so it is
 * the same in any batch, on any rank or thread, and after a resume. */
lehr_random lehr_sample_random(lehr_batch batch, int64_t index);

/* Hashes of a sample's contents. */
typedef struct {
    uint64_t inputs, targets;
} lehr_sample_id;

/* Each channel's values become (x - mean) / std. A `count` of 1 applies to all channels, and 0 changes nothing. */
typedef struct {
    int count;
    const double *mean, *std;
} lehr_normalization;

/* A dataset. To use your own data, fill in this struct. */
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
    /* How many threads load batches ahead of the step. If above 0, `load` runs on all of them concurrently, and may use
     * only the context of the batch's tensors. If 0, it runs between steps, on the caller's thread. */
    int workers;
    const char *const *target_names; /* like input_names */
    /* Hashes samples, so that a resumed run can recognise them. If NULL, what `load` gives in evaluation is hashed. */
    bool (*identify)(void *user, lehr_context *context, const int64_t *indices, int64_t count, lehr_sample_id *ids);
    /* How `load` has scaled numeric targets, so that mae, rmse and the report can use the original units. */
    lehr_normalization target_normalization;
} lehr_dataset;

/* Wraps a dataset, and normalises axis 1 of its batches. Tables, and arrays of a dtype wider than f32, are scaled
 * before they are rounded to f32. */
lehr_dataset *lehr_normalize(lehr_context *context, const lehr_dataset *data, lehr_normalization normalization);

/* Sample i is inputs[i] with targets[i]. */
lehr_dataset *lehr_tensor_dataset(lehr_context *context, const char *name, lehr_tensor *inputs, lehr_tensor *targets);

/* `count` samples of another dataset, from `first` on. */
lehr_dataset *lehr_subset(lehr_context *context, const lehr_dataset *whole, int64_t first, int64_t count);
/* Like lehr_subset, but from a shuffled order that depends only on the number of samples. So ranges that do not overlap
 * share no sample, whatever the seed. */
lehr_dataset *lehr_random_subset(lehr_context *context, const lehr_dataset *whole, int64_t first, int64_t count);

typedef struct {
    lehr_ints shape; /* of one sample */
    int64_t classes; /* if above 0, i64 classes are drawn; otherwise f32 numbers */
    bool uniform;    /* f32 numbers are uniform in [0, 1), instead of standard normal */
} lehr_noise;

/* Random samples, drawn once from the context's seed. */
lehr_dataset *lehr_synthetic_dataset(lehr_context *context, int64_t count, lehr_noise inputs, lehr_noise targets);

/* docs/data.md describes the file formats that the following functions read. Their options may be NULL. */

typedef struct {
    lehr_tokenizer *tokenizer; /* default: each byte is a token */
    int64_t max_length;        /* of a sample, in tokens; default 256 */
    int64_t min_length;        /* of every sample of a text but the last; default half of max_length */
    bool pack;                 /* all samples but the last have max_length, and run across documents */
    const char *field;         /* of a JSONL file's objects; default "text" */
} lehr_text_options;

/* A text's tokens, cut into consecutive samples. Each token's target is the next one. A batch is as long as its longest
 * sample, and pads the others with targets that are ignored. */
lehr_dataset *lehr_text_dataset(lehr_context *context, const char *path, const lehr_text_options *options);
/* Like lehr_text_dataset, for one document on each line. The tokenizer's end token follows each document. Without
 * `pack`, a document is one sample, or several if it is too long. */
lehr_dataset *lehr_jsonl_dataset(lehr_context *context, const char *path, const lehr_text_options *options);

typedef struct {
    const char *inputs, *targets; /* the arrays' names; default "x" and "y" */
    bool token_inputs;            /* the inputs are i64; otherwise the model sees f32 */
    bool real_targets;            /* the targets are f32, and not classes */
    bool paired_targets; /* complex targets of [..., K] become [..., K, 2], instead of [..., 2K] like complex inputs */
} lehr_array_options;

/* Reads two arrays from an .npz file, a safetensors file, or a folder of .npy files. Inputs of u8 with 3 or 4 axes are
 * images: they become channels-first, and are scaled to [0, 1]. Targets that equal the input tokens are shifted by one,
 * so that each is the next token. */
lehr_dataset *lehr_array_dataset(lehr_context *context, const char *path, const lehr_array_options *options);

typedef struct {
    const char *const *targets; /* the columns' names, ended by NULL; default the last column */
    const char *const *inputs;  /* column names too; default all other columns but index columns */
    lehr_ints input_shape;      /* of one sample; default a vector */
    bool real_targets;          /* the targets are f32, and not classes */
    bool no_header;             /* the first row is data, and the columns' names are "1", "2" and so on */
    const char *const *classes; /* the labels in the order of their numbers, ended by NULL; default those found */
} lehr_csv_options;

/* Reads one sample from each row. An evaluation set takes its columns and classes from `like`, which may be NULL. */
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
