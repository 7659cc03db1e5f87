/* The models, losses, data, optimizers and algorithms that a recipe can name. Each builder reads its own section.
 *
 * To add a kind, write its builder and give it a row. The first row of a table is the default. A builder asks for all
 * of its keys, and calls lehr_no_other_keys before it does any work. */
#ifndef LEHR_RECIPE_CATALOG_H
#define LEHR_RECIPE_CATALOG_H

#include <lehr/chat.h>
#include <lehr/image.h>
#include <lehr/pretrained.h>
#include <lehr/run_folder.h>

#include "data/table/frame.h"
#include "recipe/model_source.h"
#include "recipe/record.h"
#include "recipe/settings.h"

typedef enum { LEHR_TO_EXPLAIN, LEHR_TO_TRAIN, LEHR_TO_EVALUATE, LEHR_TO_PREDICT } lehr_purpose;

/* A command's request. */
typedef struct {
    lehr_purpose purpose;
    const char *run;        /* a recipe; to evaluate or predict also a run's folder or a checkpoint */
    char *const *arguments; /* KEY=VALUE */
    int argument_count;
    const char *weights; /* to evaluate or predict with; default the run's own */
} lehr_request;

/* What a job of several ranks does when one dies or stalls. 0 is the default of each. */
typedef struct {
    int max_restarts;
    double stall_seconds;
} lehr_job_rules;

/* A run, while it is being built. */
typedef struct {
    lehr_context *context;
    lehr_request request;
    lehr_trainer_options options;
    lehr_exchange_options exchange;
    lehr_job_rules job;
    LEHR_LIST(lehr_callback *) callbacks;
    int64_t folder_classes; /* of a folder of images or a table, which are known before the model; else 0 */
    int64_t classes;        /* that the model predicts; 0 if it is not a classifier */
    /* the model's key that sets `classes`; "" for a custom model; NULL if only the loss implies it */
    const char *classes_key;
    int64_t positions;                /* the longest sequence that the model takes; 0 for any */
    lehr_tokenizer *tokenizer;        /* NULL unless the data is text */
    lehr_image_options images;        /* how the data's images reach the model */
    const char *tokenizer_path;       /* NULL for bytes */
    lehr_chat_template *chat;         /* NULL unless the data is conversations */
    lehr_schema *schema;              /* NULL unless the data is a table */
    lehr_frame_options frame_options; /* how its files are read */
    lehr_texts class_names;
    bool has_own_loss, own_loss_takes_classes; /* the loss that a custom model's file sets */
    LEHR_LIST(lehr_metric) metrics;
    const char *out;
    lehr_run_folder_options results;
    lehr_setting *recipe;
    bool skips_data, skips_pretrained_weights; /* for a model that has been trained */
    bool only_compiles;                        /* so it needs no GPU */
    bool reads_as_0_1;                         /* for a run that release 0.1 stored */
    const lehr_pretrained *pretrained;         /* NULL unless the model starts from such weights */
    lehr_model_config config;                  /* without an architecture, for a model that has no config.json */
    bool matches_by_position, head_is_pending; /* the data's classes and the pretrained ones; see published.c */
    const char *new_head; /* why the pretrained head cannot predict the data's classes until it is trained; else NULL */

    /* Its name is set if the run is a stored one. For training it becomes the record that the run writes. */
    lehr_run_record record;
    lehr_run_record origin;   /* the record of the run that produced the pretrained weights, if there is one */
    lehr_model_source source; /* of a custom model */
    const char *source_copy;  /* the path of the stored run's copy of that; NULL if there is none */
    /* the stored settings that a resume uses instead of the recipe's, for a message; or NULL */
    const char *kept_settings;
    lehr_texts temporary_folders;
} lehr_run_plan;

typedef struct {
    const char *name;
    void (*build)(lehr_run_plan *plan, lehr_setting *section);
} lehr_kind;

/* Runs the builder of the lehr_kind that the section names. */
void lehr_build_kind(lehr_run_plan *plan, lehr_setting *section, lehr_choices kinds);

void lehr_add_callback(lehr_run_plan *plan, lehr_callback *callback);

/* Reads the keys of the backend and the device, and opens the device. */
void lehr_read_device_keys(lehr_run_plan *plan, lehr_setting *root);
/* Reads the plain keys of the training loop: its batches, its duration and its evaluations. */
void lehr_read_loop_keys(lehr_run_plan *plan, lehr_setting *root);
/* Builds the loop's sections: the schedule, early stopping and the summary. */
void lehr_build_loop(lehr_run_plan *plan, lehr_setting *root);
void lehr_read_job_keys(lehr_run_plan *plan, lehr_setting *root);
/* The keys of the folder, of checkpoints and of resuming. */
void lehr_read_results_keys(lehr_run_plan *plan, lehr_setting *root);
/* Call it last. Adds the model's source to the record, and for training everything else that it lacks. */
void lehr_complete_record(lehr_run_plan *plan);
/* The run folder's callback, for a finished plan. */
lehr_callback *lehr_plan_run_folder(const lehr_run_plan *plan);

/* Builds an image folder or a table, whose sizes the model needs; other data is built after the model. A plan that
 * skips its data takes the sizes from its record. */
void lehr_build_data_before_model(lehr_run_plan *plan, lehr_setting *section);
void lehr_build_model(lehr_run_plan *plan, lehr_setting *section);
/* These need the model, and the data needs the loss too. */
void lehr_build_loss(lehr_run_plan *plan, lehr_setting *section);
/* Call it after the loss. It also sets the direction of best_metric. */
void lehr_build_metrics(lehr_run_plan *plan, lehr_setting *root);
/* Adds a built-in metric to the run; the name may end in /eval. Returns whether higher is better. */
bool lehr_watch_metric(lehr_run_plan *plan, const char *logged_name);
void lehr_build_optimizer(lehr_run_plan *plan, lehr_setting *section);
void lehr_build_schedule(lehr_run_plan *plan, lehr_setting *section);
void lehr_build_algorithms(lehr_run_plan *plan, lehr_setting *section);
void lehr_build_data(lehr_run_plan *plan, lehr_setting *section);
/* For a language model's plan that skips its data: loads the run's tokenizer and chat template. */
void lehr_load_run_tokenizer(lehr_run_plan *plan);

#endif
