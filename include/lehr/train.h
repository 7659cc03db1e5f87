/* The trainer: a loop that fires events, and callbacks that act on them. Part of liblehr_train. */
#ifndef LEHR_TRAIN_H
#define LEHR_TRAIN_H

#include "data.h"
#include "optim.h"
#include "random.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    LEHR_EPOCHS,
    LEHR_BATCHES,  /* steps of the optimizer */
    LEHR_SAMPLES,  /* of all ranks */
    LEHR_TOKENS,   /* of all ranks, without the padding; only with per_token */
    LEHR_SECONDS,  /* by rank 0's clock */
    LEHR_DURATION, /* a fraction of max_duration */
} lehr_time_unit;

typedef struct {
    double amount;
    lehr_time_unit unit;
} lehr_time;

/* Parses "2ep", "500ba", "1e4sp", "1e6tok", "0.1dur", "90sec" or "1h30m", in upper or lower case. A bare number means
 * epochs. Returns false for a negative time, or a fractional number of a unit that is counted. */
bool lehr_parse_time(const char *text, lehr_time *time);

typedef lehr_score lehr_scorer(lehr_graph *g, lehr_value outputs, lehr_value targets);

/* For outputs of [N, classes, ...], and targets as lehr_cross_entropy takes them. A class of -100 has no weight. */
lehr_score lehr_score_cross_entropy(lehr_graph *g, lehr_value outputs, lehr_value targets);
lehr_score lehr_score_accuracy(lehr_graph *g, lehr_value outputs, lehr_value targets);
/* Whether the class is among the five highest outputs. */
lehr_score lehr_score_top5(lehr_graph *g, lehr_value outputs, lehr_value targets);
/* The score in which each element of `losses` has the weight 1. */
lehr_score lehr_score_elements(lehr_graph *g, lehr_value losses);
/* Scores with weight 1 for each element. The targets have the outputs' shape. */
lehr_score lehr_score_mse(lehr_graph *g, lehr_value outputs, lehr_value targets);
lehr_score lehr_score_l1(lehr_graph *g, lehr_value outputs, lehr_value targets);
lehr_score lehr_score_bce_with_logits(lehr_graph *g, lehr_value outputs, lehr_value targets);

/* If `score` is NULL, the name selects a built-in metric: accuracy, top5, f1, auroc, perplexity, mae, rmse or r2. */
typedef struct {
    const char *name;
    lehr_scorer *score;
    bool higher_is_better; /* for a recipe's best_metric and early_stopping */
} lehr_metric;

typedef struct lehr_callback lehr_callback;

/* As a microbatch_size: use the fewest microbatches whose memory plan, for the first samples, fits the context's memory
 * budget. The default budget is half of this rank's share of the machine's or the container's memory, and on a GPU 85%
 * of its free memory. */
#define LEHR_AUTO_MICROBATCH (-1)

typedef struct {
    lehr_module *model;
    lehr_optimizer *optimizer;
    lehr_scorer *loss; /* default lehr_score_cross_entropy */
    /* The outputs and the targets are [N, T, ...]. The trainer merges N and T right after the forward pass, so that the
     * loss, the metrics and the algorithms treat each token as a sample. */
    bool per_token;
    const lehr_dataset *train_data;
    const lehr_dataset *eval_data; /* evaluated at each eval_interval, and at the end; may be NULL */
    const lehr_metric *metrics;    /* what evaluation reports beside the loss */
    int metric_count;
    lehr_callback *const *callbacks;
    int callback_count;
    lehr_time max_duration;
    lehr_time eval_interval; /* default 1 epoch */
    int64_t batch_size;      /* of a step, over all ranks */
    int64_t microbatch_size; /* the most samples that a rank runs at once; default its whole share */
    bool sync_batchnorm;     /* see lehr_sync_batch_norm */
    /* The most batches in an epoch, and in an evaluation; below 1, a fraction of them. Default all. */
    double limit_train_batches, limit_eval_batches;
    int64_t sanity_batches; /* evaluated before training, so that errors in evaluation show at once */
    bool shuffle;
    bool drop_last; /* leaves out an epoch's last batch if it is short */
    uint64_t seed;  /* for the sample order and the algorithms; lehr_manual_seed seeds the initial weights */
} lehr_trainer_options;

/* The events, in the order that they fire. Callbacks are called in list order, and in reverse for events named AFTER.
 * At an event marked "graph", a microbatch is being recorded and has not yet run. Every rank gets the same events. A
 * handler must ignore events that it does not know: a later version may add some, with higher numbers but anywhere in
 * the order. */
typedef enum {
    LEHR_EVENT_INIT, /* in lehr_trainer_create; change the model here */
    LEHR_EVENT_LOAD, /* starts every lehr_fit; restore the position and the rest of a checkpoint here */
    LEHR_EVENT_FIT_START,
    LEHR_EVENT_EPOCH_START, /* also fires when training resumes within an epoch */
    LEHR_EVENT_BATCH_START,
    LEHR_EVENT_MICROBATCH_START, /* graph: inputs and targets; change their sizes here */
    LEHR_EVENT_BEFORE_FORWARD,   /* graph */
    LEHR_EVENT_AFTER_FORWARD,    /* graph: outputs too */
    LEHR_EVENT_BEFORE_LOSS,      /* graph */
    LEHR_EVENT_AFTER_LOSS,       /* graph: loss too */
    LEHR_EVENT_BEFORE_BACKWARD,  /* graph */
    LEHR_EVENT_AFTER_BACKWARD,   /* graph, with the update recorded in a step's last microbatch */
    LEHR_EVENT_BATCH_END,        /* the step has run, and is counted */
    LEHR_EVENT_EPOCH_END,        /* does not fire if training stops within the epoch */
    LEHR_EVENT_EVAL_START,
    LEHR_EVENT_EVAL_BATCH_START,
    LEHR_EVENT_EVAL_BEFORE_FORWARD, /* graph: inputs and targets */
    LEHR_EVENT_EVAL_AFTER_FORWARD,  /* graph: outputs too */
    LEHR_EVENT_EVAL_BATCH_END,
    LEHR_EVENT_EVAL_END,
    /* `logged` has new values: after a step and its epoch's end, and after each evaluation except a sanity check */
    LEHR_EVENT_LOG,
    LEHR_EVENT_CHECKPOINT, /* ends each step, after any evaluation; save here. `stop` is set at the last */
    LEHR_EVENT_FIT_END,    /* also of a run that was stopped or interrupted */
    LEHR_EVENT_CLOSE,      /* ends every lehr_fit, even a failed one, in reverse order; release resources here */
    LEHR_EVENT_FAILURE,    /* before CLOSE, if lehr_fit fails but the latest step's state is intact; save here */
} lehr_event;

typedef struct {
    const char *name;
    double value;
} lehr_result;

typedef struct {
    const char *name;
    lehr_tensor *tensor;
} lehr_kept_tensor;

/* A run's progress; the same on all ranks. The sample order, the schedule and every random draw are functions of it, so
 * a run can resume from it on any number of ranks. */
typedef struct {
    int64_t step, epoch;     /* how many are complete */
    int64_t sample_in_epoch; /* 0 again as soon as the epoch's last step has run */
    int64_t samples, tokens;
    double seconds;
} lehr_position;

typedef struct {
    lehr_context *context;
    const lehr_trainer_options *options;

    lehr_position position; /* a callback may change it at LOAD, identically on all ranks */
    int64_t steps_per_epoch;
    int64_t max_steps;                 /* 0 if max_duration is in tokens or seconds */
    int64_t train_graphs, eval_graphs; /* programs built so far */
    bool is_sanity_check;              /* the current evaluation is a sanity check, whose results are discarded */
    bool interrupted;                  /* lehr_request_stop is ending the run early; set by its last CHECKPOINT */

    /* These are over all ranks. */
    double train_loss;          /* of the latest step */
    const lehr_result *results; /* of the latest evaluation: "loss", each metric, and what callbacks logged */
    const lehr_result *logged;  /* at LOG: "loss/train", "lr", "accuracy/eval" and so on. The names stay valid */
    int result_count, logged_count;

    const lehr_kept_tensor *kept; /* see lehr_keep_tensor */
    int kept_count;

    lehr_batch batch;   /* this rank's microbatch, as loaded */
    int64_t batch_size; /* the microbatch's rows; may be 0 */

    /* A callback may change what follows. */
    lehr_graph *graph;
    lehr_value inputs, targets, outputs;
    lehr_score loss;
    lehr_random random; /* reset for each microbatch, from the seed, the step and its offset in the batch */
    bool stop;          /* on any rank, ends training on all: after this step, or at CHECKPOINT after the next */
} lehr_train_state;

/* The position as a multiple of `time`: 1 when that time is reached, and infinite if `time` is 0. A fraction of a
 * max_duration in epochs or batches is rounded down to whole batches. */
double lehr_elapsed(const lehr_train_state *state, lehr_time time);
/* Whether the latest step reached or passed a multiple of `interval`. Never for 0. */
bool lehr_interval_passed(const lehr_train_state *state, lehr_time interval);

/* Logs a value as NAME/train or NAME/eval at the next LOG event. The result is the weighted mean of all values that any
 * rank logged under that name. A name has at most 100 bytes. */
void lehr_log_value(lehr_train_state *state, const char *name, double value, double weight);
/* Like lehr_log_value, at a graph event, for a score that the microbatch computes. */
void lehr_log_score(lehr_train_state *state, const char *name, lehr_score score);

/* At INIT: makes a callback's tensor part of each checkpoint, under a name of its own. Rank 0's contents are saved. */
void lehr_keep_tensor(lehr_train_state *state, const char *name, lehr_tensor *tensor);

/* To fail: call lehr_fail, and return lehr_take_status. An error left pending fails too. */
typedef lehr_status lehr_event_handler(void *self, lehr_event event, lehr_train_state *state);

/* The context copies the `bytes` at `self`, and passes the copy to the handler. With 0 bytes it passes `self`
 * itself. */
lehr_callback *lehr_callback_create(lehr_context *context, lehr_event_handler *handler, void *self, size_t bytes);

typedef struct lehr_trainer lehr_trainer;

/* Copies the options and their two lists. The datasets must outlive the trainer. */
lehr_trainer *lehr_trainer_create(lehr_context *context, const lehr_trainer_options *options);
const lehr_train_state *lehr_trainer_state(const lehr_trainer *trainer);
/* Trains until max_duration, from rank 0's weights and buffers. A failure on one rank fails it on all. Collective. */
lehr_status lehr_fit(lehr_trainer *trainer);
/* Makes this process's current lehr_fit, or else its next one, stop on all ranks after the current step, with LEHR_OK
 * and the state's `interrupted` set. It is safe to call from a signal handler or another thread. */
void lehr_request_stop(void);
/* Evaluates on eval_data once, with rank 0's buffers, and fills in the state's `results`. Collective. */
lehr_status lehr_evaluate(lehr_trainer *trainer);
/* Records the next step's last microbatch, or an evaluation's first, with its graph events, and does not run it. So it
 * shows whether the data, the algorithms and the model fit together. */
lehr_graph *lehr_record_step(lehr_trainer *trainer, bool training);

/* Algorithms. Their numbers and sizes are inputs of the step, so they cause no recompiles. Only BlurPool and EMA affect
 * evaluation. For gradient clipping, see lehr_clip_grad_norm. */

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
/* Calls lehr_apply_blurpool on the trainer's model, at LEHR_EVENT_INIT. */
lehr_callback *lehr_blurpool(lehr_context *context, const lehr_blurpool_options *options);
/* Pastes one random box from other images of the batch, and mixes the targets by its area. Composer's alpha is 1. */
lehr_callback *lehr_cutmix(lehr_context *context, double alpha, const lehr_cutmix_options *options);

typedef struct {
    bool interpolate_loss; /* mix two losses, and not the targets */
} lehr_mixup_options;

/* Blends each input with another of the microbatch, and the targets likewise. Composer's alpha is 0.2. */
lehr_callback *lehr_mixup(lehr_context *context, double alpha, const lehr_mixup_options *options);
/* Spreads the fraction `smoothing` of each target evenly over all classes. */
lehr_callback *lehr_label_smoothing(lehr_context *context, double smoothing);
/* Changes nothing: the compiler chooses the layout of every activation. */
lehr_callback *lehr_channels_last(lehr_context *context);

typedef struct {
    lehr_time half_life;       /* default 1000 batches */
    double smoothing;          /* instead of half_life: the fraction of the average that an update keeps */
    lehr_time start;           /* the first update from then on copies the weights */
    lehr_time update_interval; /* default 1 epoch if half_life is in epochs, and otherwise 1 batch */
} lehr_ema_options;

/* Keeps a moving average of the buffers, and of the parameters that are not frozen at INIT. The model holds the
 * averages from EVAL_START or CHECKPOINT until the next step, and so after lehr_fit. lehr_tensor_data changes at both
 * times. */
lehr_callback *lehr_ema(lehr_context *context, const lehr_ema_options *options);

typedef struct {
    double delay_fraction;    /* the first fraction of the run, in which the images keep their initial scale */
    double finetune_fraction; /* the last fraction, in which they have their full size */
    int64_t size_increment;   /* the width is a multiple of it; default 4 */
    bool crop;                /* take a random crop, instead of resizing with nearest neighbours */
} lehr_resizing_options;

/* Shrinks the images, and any targets of their size, by a scale rising evenly to 1. The model must take any size. */
lehr_callback *lehr_progressive_resizing(lehr_context *context, double initial_scale,
                                         const lehr_resizing_options *options);

typedef struct {
    lehr_time duration;            /* default 0.3 of max_duration */
    int64_t min_length, step_size; /* default 8 */
} lehr_seq_length_warmup_options;

/* For `duration`, truncates sequences to a length that rises linearly from min_length to max_length, in steps of
 * step_size. */
lehr_callback *lehr_seq_length_warmup(lehr_context *context, int64_t max_length,
                                      const lehr_seq_length_warmup_options *options);

/* For algorithms, once there are outputs: the targets as probabilities of the outputs' shape; zeros for an ignored
 * class. */
lehr_value lehr_dense_targets(const lehr_train_state *state);

/* Schedules and stopping. */

typedef enum {
    LEHR_SCHEDULE_CONSTANT,
    LEHR_SCHEDULE_STEP,
    LEHR_SCHEDULE_LINEAR,
    LEHR_SCHEDULE_COSINE,
    LEHR_SCHEDULE_ONE_CYCLE, /* PyTorch's OneCycleLR, which peaks at the optimizer's rate */
} lehr_scheduler_kind;

typedef struct {
    lehr_scheduler_kind kind;
    lehr_time t_warmup; /* until then the factor rises linearly from 0. For one cycle, default 0.3 of max_duration */
    lehr_time t_max;    /* where a decay ends; default max_duration */
    double alpha_f;     /* linear and cosine: the factor from then on */

    /* Step: the factor is multiplied by gamma (default 0.1) at each multiple of step_size, and at each milestone. */
    lehr_time step_size;
    const lehr_time *milestones;
    int milestone_count;
    double gamma;

    /* One cycle starts at 1 / div_factor (default 25), and ends at that over final_div_factor (default 1e4). */
    double div_factor, final_div_factor;
    double base_momentum, max_momentum; /* at the peak, and at both ends; default: momentum is not changed */
} lehr_scheduler_options;

/* Before each step, sets each group's learning rate to its initial rate times the schedule's factor. The initial rates
 * are restored when lehr_fit ends. */
lehr_callback *lehr_scheduler(lehr_context *context, const lehr_scheduler_options *options);

typedef struct {
    const char *monitor; /* a result of the evaluation, with or without "/eval"; default "loss" */
    bool maximize;
    int64_t patience; /* default 3 */
    double min_delta; /* an improvement must exceed this to count */
} lehr_early_stopping_options;

/* Stops after `patience` evaluations in a row that do not improve on the best. */
lehr_callback *lehr_early_stopping(lehr_context *context, const lehr_early_stopping_options *options);

/* Reports. Only rank 0 writes them. */

/* Before training, logs a table of the modules down to `depth` levels, with their parameter counts. */
lehr_callback *lehr_model_summary(lehr_context *context, int depth);
/* Shows loss, speed and time left on standard error: as a bar on a terminal, and otherwise as plain lines. */
lehr_callback *lehr_progress(lehr_context *context);

#ifdef __cplusplus
}
#endif
#endif
