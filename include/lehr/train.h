/* The trainer: a loop that fires events, and callbacks that act on them. Part of liblehr_train. */
#ifndef LEHR_TRAIN_H
#define LEHR_TRAIN_H

#include "data.h"
#include "optim.h"
#include "random.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { LEHR_EPOCHS, LEHR_BATCHES } lehr_time_unit;

typedef struct {
    double amount;
    lehr_time_unit unit;
} lehr_time;

/* Reads "2ep", "500ba" or "1e4ba", in either case. A bare number counts epochs. False unless it is whole and >= 0. */
bool lehr_parse_time(const char *text, lehr_time *time);

/* A loss or a metric of one batch, as two scalars. Its value is sum / weight, over any number of batches. */
typedef struct {
    lehr_value sum, weight;
} lehr_score;

typedef lehr_score lehr_scorer(lehr_graph *g, lehr_value outputs, lehr_value targets);

/* For outputs of [N, classes, ...], and targets as lehr_cross_entropy takes them. A class of -100 has no weight. */
lehr_score lehr_score_cross_entropy(lehr_graph *g, lehr_value outputs, lehr_value targets);
lehr_score lehr_score_accuracy(lehr_graph *g, lehr_value outputs, lehr_value targets);
/* The score in which each element of `losses` has the weight 1. */
lehr_score lehr_score_elements(lehr_graph *g, lehr_value losses);
/* Such scores, for targets of the outputs' shape. */
lehr_score lehr_score_mse(lehr_graph *g, lehr_value outputs, lehr_value targets);
lehr_score lehr_score_l1(lehr_graph *g, lehr_value outputs, lehr_value targets);
lehr_score lehr_score_bce_with_logits(lehr_graph *g, lehr_value outputs, lehr_value targets);

typedef struct {
    const char *name;
    lehr_scorer *score;
} lehr_metric;

typedef struct lehr_callback lehr_callback;

typedef struct {
    lehr_module *model;
    lehr_optimizer *optimizer;
    lehr_scorer *loss; /* default lehr_score_cross_entropy */
    /* The outputs are [N, T, ...] and so are the targets. The trainer merges N and T right after the forward pass, so
     * that the loss, the metrics and the algorithms take each token for a sample. */
    bool per_token;
    const lehr_dataset *train_data;
    const lehr_dataset *eval_data; /* evaluated after each epoch, and at the end; may be NULL */
    const lehr_metric *metrics;    /* what evaluation reports beside the loss */
    int metric_count;
    lehr_callback *const *callbacks;
    int callback_count;
    lehr_time max_duration;
    int64_t batch_size;
    bool shuffle;
    uint64_t seed; /* of the sample order and the algorithms; lehr_manual_seed has the initial weights */
} lehr_trainer_options;

/* Composer's events, in their order. Callbacks hear them in turn, and those named AFTER in reverse. At an event marked
 * "graph" a step is being recorded, and has not yet run. */
typedef enum {
    LEHR_EVENT_INIT, /* in lehr_trainer_create: the time to change the model */
    LEHR_EVENT_FIT_START,
    LEHR_EVENT_EPOCH_START,
    LEHR_EVENT_BATCH_START,
    LEHR_EVENT_BEFORE_FORWARD,  /* graph: inputs and targets */
    LEHR_EVENT_AFTER_FORWARD,   /* graph: outputs too */
    LEHR_EVENT_BEFORE_LOSS,     /* graph */
    LEHR_EVENT_AFTER_LOSS,      /* graph: loss too */
    LEHR_EVENT_BEFORE_BACKWARD, /* graph */
    LEHR_EVENT_AFTER_BACKWARD,  /* graph, with the update recorded */
    LEHR_EVENT_BATCH_END,       /* the step has run, and is counted */
    LEHR_EVENT_EPOCH_END,       /* not for an epoch that training stops within */
    LEHR_EVENT_EVAL_START,
    LEHR_EVENT_EVAL_BATCH_START,
    LEHR_EVENT_EVAL_BEFORE_FORWARD, /* graph: inputs and targets */
    LEHR_EVENT_EVAL_AFTER_FORWARD,  /* graph: outputs too */
    LEHR_EVENT_EVAL_BATCH_END,
    LEHR_EVENT_EVAL_END,
    LEHR_EVENT_FIT_END,
    LEHR_EVENT_CLOSE, /* ends every lehr_fit, a failed one too, in reverse: the time to release what FIT_START took */
} lehr_event;

typedef struct {
    const char *name;
    double value;
} lehr_result;

typedef struct {
    lehr_context *context;
    const lehr_trainer_options *options;

    int64_t epoch, step; /* how many are complete */
    int64_t steps_per_epoch, max_steps;
    int64_t train_graphs, eval_graphs; /* programs built so far */
    double train_loss;                 /* of the latest step */
    const lehr_result *results;        /* of the latest evaluation: "loss", then each metric */
    int result_count;

    lehr_batch batch;   /* as loaded */
    int64_t batch_size; /* of this batch, which may be short */

    /* A callback may change what follows. */
    lehr_graph *graph;
    lehr_value inputs, targets, outputs;
    lehr_score loss;
    lehr_random random; /* starts anew for each training step, from the seed and the step alone */
    bool stop;          /* ends training before the next step */
} lehr_train_state;

/* To fail: call lehr_fail, and return lehr_take_status. An error left pending fails too. */
typedef lehr_status lehr_event_handler(void *self, lehr_event event, lehr_train_state *state);

/* The handler's `self` is the context's copy of the `bytes` at `self`; with 0 bytes, it is `self` itself. */
lehr_callback *lehr_callback_create(lehr_context *context, lehr_event_handler *handler, void *self, size_t bytes);

typedef struct lehr_trainer lehr_trainer;

/* Copies the options and their two lists. The datasets must outlive the trainer. */
lehr_trainer *lehr_trainer_create(lehr_context *context, const lehr_trainer_options *options);
const lehr_train_state *lehr_trainer_state(const lehr_trainer *trainer);
/* Trains until max_duration. */
lehr_status lehr_fit(lehr_trainer *trainer);
/* Passes over eval_data once, for the state's results. */
lehr_status lehr_evaluate(lehr_trainer *trainer);
/* Records the next training step, or the first of an evaluation, with its graph events, and does not run it. So it
 * shows whether the data, the algorithms and the model fit together. */
lehr_graph *lehr_record_step(lehr_trainer *trainer, bool training);

/* Algorithms. Their random numbers are inputs of the step. Only BlurPool, which changes the model, affects evaluation.
 */

typedef struct {
    bool interpolate_loss; /* mix two losses, and not the targets */
    bool uniform_sampling; /* let the box's centre lie outside the image, so that all pixels are about as likely */
} lehr_cutmix_options;

typedef struct {
    bool keep_convs, keep_maxpools; /* leave these layers as they are */
    bool blur_last;                 /* convolve at stride 1, and then blur at the stride */
    int64_t min_channels;           /* that a convolution must read to be replaced; default 16 */
    bool keep_names; /* leave the state's names as they are, so that it loads into the model without BlurPool too */
} lehr_blurpool_options;

/* Puts a low-pass filter before each downsampling: replaces every MaxPool2d below `model`, and every Conv2d with a
 * stride. The parameters stay the same tensors, but X.weight becomes X.conv.weight, and the filters are buffers. It
 * warns if there is nothing to replace. Gives the model back, or NULL on failure. */
lehr_module *lehr_apply_blurpool(lehr_module *model, const lehr_blurpool_options *options);
/* Does so to the trainer's model, at LEHR_EVENT_INIT. */
lehr_callback *lehr_blurpool(lehr_context *context, const lehr_blurpool_options *options);
/* Pastes one random box from other images of the batch, and mixes the targets by its area. Composer's alpha is 1. */
lehr_callback *lehr_cutmix(lehr_context *context, double alpha, const lehr_cutmix_options *options);
/* Moves the share `smoothing` of each target evenly onto all classes. */
lehr_callback *lehr_label_smoothing(lehr_context *context, double smoothing);
/* Changes nothing: the compiler chooses the layout of every activation. */
lehr_callback *lehr_channels_last(lehr_context *context);

/* For algorithms, once there are outputs: the targets as probabilities of the outputs' shape; zeros for an ignored
 * class. */
lehr_value lehr_dense_targets(const lehr_train_state *state);

/* Reports. */

/* On standard error: a bar with loss, speed and time left, or plain lines where that is no terminal. */
lehr_callback *lehr_progress(lehr_context *context);
/* Writes metrics.jsonl and model.safetensors into `folder`. An earlier run's files first move to folder/earlier/N. */
lehr_callback *lehr_run_folder(lehr_context *context, const char *folder);

#ifdef __cplusplus
}
#endif
#endif
