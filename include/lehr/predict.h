/* Predicting with a run that the lehr command has trained. Part of liblehr_train. examples/predict.c is a whole
 * program. */
#ifndef LEHR_PREDICT_H
#define LEHR_PREDICT_H

#include "chat.h"
#include "generate.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lehr_predictor lehr_predictor;

typedef struct {
    const char *weights;         /* such as RUN/checkpoints/best.safetensors; default the run's own */
    const char *const *settings; /* KEY=VALUE, such as "device=cuda" */
    int setting_count;
} lehr_run_options;

/* Opens a run's folder, recipe or checkpoint. The training data is not needed. The context takes the run's device,
 * precision and seed, and owns the predictor. `options` may be NULL. Returns NULL on failure. */
lehr_predictor *lehr_open_run(lehr_context *context, const char *run, const lehr_run_options *options);

/* These three preprocess their inputs as the run did. They return a new f64 tensor with one row for each sample: the
 * probability of each class, or the predicted numbers in the targets' original units. NULL on failure. A call keeps no
 * memory except that tensor; free it with lehr_tensor_destroy. */

/* For a tensor like the run's array of inputs, or u8 images. */
lehr_tensor *lehr_predict(lehr_predictor *predictor, const lehr_tensor *inputs);
/* For a table, an array, an image or a folder of images. */
lehr_tensor *lehr_predict_file(lehr_predictor *predictor, const char *path);
/* For one row of a table: the cells of `count` named columns, in any order. A cell that is NULL is missing. */
lehr_tensor *lehr_predict_row(lehr_predictor *predictor, const char *const *names, const char *const *cells, int count);

/* These two are for a language model. They give the bytes of its new tokens, with a NUL after them, valid until the
 * next call; NULL on failure. `options` may be NULL, and the run fills in its end tokens, its window and its seed. */

/* The continuation of a text, or for a chat run the answer to it. */
const char *lehr_predict_text(lehr_predictor *predictor, const char *text, const lehr_generation_options *options);
/* A chat run's next turn in a conversation. */
const char *lehr_predict_chat(lehr_predictor *predictor, const lehr_message *messages, int count,
                              const lehr_generation_options *options);

/* NULL if the run has no name for that class. */
const char *lehr_class_name(const lehr_predictor *predictor, int64_t number);

typedef struct {
    const char *output;  /* a file, whose extension selects CSV, TSV, JSON lines or .npy; default standard output */
    int top;             /* how many of the likeliest classes to give; default 1, and in a CSV all */
    bool json;           /* JSON lines, whatever the extension */
    bool shows_progress; /* on standard error */
} lehr_output_options;

/* Writes the output of `lehr predict` for one table or array, or for images and folders of images. It works batch by
 * batch, and the file appears only when it is complete. `options` may be NULL. */
lehr_status lehr_write_predictions(lehr_predictor *predictor, const char *const *paths, int count,
                                   const lehr_output_options *options);

#ifdef __cplusplus
}
#endif
#endif
